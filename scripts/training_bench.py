"""Measures two promises of training.

python scripts/training_bench.py shuffled MANIFEST LABEL     what `auto` costs where position carries nothing
python scripts/training_bench.py memory [BAGS]               FastMIPL's peak memory on many bags
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import milpe
from milpe.data.manifest import read_manifest
from milpe.reports.comparison import comparison_tables
from milpe.training.defaults import with_feature_defaults
from milpe.training.preparation import new_extractor, prepare
from milpe_runtime.bench.host import peak_memory_mb


def shuffled(folder, manifest, label):
    """Each image's features are put in an order of their own, and given as ready features at several scales."""
    data = read_manifest(manifest, [label])
    settings = with_feature_defaults(milpe.Settings(), data)
    bags = prepare(data, settings, new_extractor(settings)).bags
    for scale in (0.001, 1000):
        random, rows = np.random.default_rng(0), ["path,patient,label"]
        for row, (patient, (target,)) in enumerate(zip(data.patients, data.targets, strict=True)):
            np.save(folder / f"{row}.npy", scale * random.permutation(bags[row]))
            rows.append(f"{row}.npy,{patient},{target:.0f}")
        (folder / "bags.csv").write_text("\n".join(rows))
        report = milpe.compare(folder / "bags.csv", models=["abmil"], positions=["auto"], folds=5)
        print(f"features x {scale}", *comparison_tables(report).values(), sep="\n", flush=True)


def memory(folder, bags=50_000):
    """Bags as large as MNIST-MIPL's, of five classes with one false candidate."""
    random, rows = np.random.default_rng(0), ["path,candidates,label"]
    for row in range(int(bags)):
        own, other = random.choice(5, 2, replace=False)
        bag = random.integers(0, 128, (41, 784), np.uint8)
        bag[:3, 100 * own : 100 * own + 100] += 64
        np.save(folder / f"{row}.npy", bag)
        rows.append(f"{row}.npy,{own}|{other},{own}")
    (folder / "bags.csv").write_text("\n".join(rows))
    run = milpe.train(folder / "bags.csv", folder / "run", model="fastmipl", position="none", epochs=1)
    print(f"{int(bags) * 41 * 784 * 4 / 1e9:.1f} GB of features; the process peaks at {peak_memory_mb():.0f} MB")
    print(f"one epoch reaches an accuracy of {run.metrics['test']['accuracy']:.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shuffled, memory)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        parts[sys.argv[1]](Path(scratch), *sys.argv[2:])
