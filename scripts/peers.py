"""Times milpe beside torchmil, in one run: aggregators, training on cached features, and the bootstrap.

pip install torchmil
python scripts/peers.py [aggregators] [training] [bootstrap]
"""

import logging
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torchmil.models

from milpe.data.feature_cache import CachedBags
from milpe.data.labels import Task
from milpe.data.manifest import Manifest
from milpe.evaluation.metrics import bootstrap_auroc, mean_auroc
from milpe.models.head import Calibrated, Head
from milpe.reports.table import Table, milliseconds
from milpe.settings import Settings
from milpe.training.fitting import fit_model
from milpe.training.preparation import Prepared
from milpe_export.graphs import write_aggregator
from milpe_runtime import Recipe, engines
from milpe_runtime.arrays import pad_bags
from milpe_runtime.bench.host import peak_memory_mb
from milpe_runtime.bench.timing import time_interleaved
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.synthetic import synthetic_bag

WIDTH, INSTANCES, HELD_OUT = 1024, 24, 500
PEERS = {
    "abmil": lambda: torchmil.models.ABMIL((WIDTH,), att_dim=128, gated=True),
    "transmil": lambda: torchmil.models.TransMIL((WIDTH,), att_dim=128, n_heads=8, n_landmarks=64),
}


def aggregators(scratch):
    rows = []
    for model, build_peer in PEERS.items():
        write_aggregator(Calibrated(Head(model, "none", WIDTH, 1), 1, exclusive=False).eval(), WIDTH, scratch)
        peer = torch.inference_mode()(build_peer().eval())
        for size, batch in ((24, 1), (24, 64), (1000, 1), (1000, 16), (50_000, 1), (50_000, 2)):
            features, mask = pad_bags([synthetic_bag(size, WIDTH)] * batch)
            files = ModelFiles(scratch, None, WIDTH, 1, bags=BagFormat(size))
            times = {"torchmil": _median_ms(partial(peer, torch.from_numpy(features)))}
            for name in ("onnx", "openvino"):
                with closing(engines.load_engine(files, Variant(name))) as engine:
                    times[name] = _median_ms(partial(engine.aggregate, features, mask))
            best = min(times["onnx"], times["openvino"])
            rows.append(
                [model, f"{size:,}", str(batch), *map(milliseconds, times.values()), f"{times['torchmil'] / best:.2f}x"]
            )
    return Table(["model", "instances", "bags", "torchmil ms", "onnx ms", "openvino ms", "speed-up"], rows)


def _median_ms(job):
    """One after another, not in turns: each library's idle threads spin, and would slow the next."""
    time.sleep(0.2)
    return 1000 * statistics.median(time_interleaved({0: job}, rounds=5)[0])


def training(scratch):
    """Plain gated ABMIL, on files like the feature cache's. The peers hold them in memory where milpe does."""
    rows = []
    for count, epochs in ((500, 20), (35_000, 1)):
        random, total = np.random.default_rng(0), count + 2 * HELD_OUT
        targets = (np.arange(total) % 2).astype(np.float32)[:, None]
        for index in range(total):
            bag = random.standard_normal((INSTANCES, WIDTH), np.float32)
            bag[index % INSTANCES, :128] += targets[index] * (1.5 if count < 1000 else 0.5)
            np.save(scratch / f"{index}.npy", bag)
        files = [str(scratch / f"{index}.npy") for index in range(total)]
        bags = CachedBags(files, bag.shape)
        splits = ["train"] * count + ["val"] * HELD_OUT + ["test"] * HELD_OUT
        data = Manifest.in_memory(Task("binary", ["label"], ["label"]), targets, splits)
        fitted = fit_model(Settings(position="none", epochs=epochs, patience=epochs), Prepared(data, bags, Recipe()))
        results = {"milpe": (count * epochs / fitted.history[-1].seconds, fitted.summary("test")["auroc"])}
        memory = f"{peak_memory_mb():.0f}"
        load = bags.__getitem__ if count < 1000 else lambda row, files=files: np.load(files[row])
        for name, size in (("one bag a step", 1), ("torchmil, batched", fitted.settings.batch_size)):
            results[name] = _peer_training(load, data, size, epochs)
        rows += [
            [
                f"{count:,}",
                name,
                f"{rate:,.0f}",
                f"{results['milpe'][0] / rate:.1f}x",
                f"{area:.3f}",
                memory if name == "milpe" else "",
            ]
            for name, (rate, area) in results.items()
        ]
    return Table(["bags", "loop", "bags/s", "milpe's speed-up", "test AUROC", "peak MB"], rows)


def _peer_training(load, data, size, epochs):
    """With a validation pass after each epoch, as in milpe."""
    torch.manual_seed(0)
    model, targets = PEERS["abmil"](), torch.from_numpy(data.targets[:, 0])
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3 if size > 1 else 1e-4)
    training_rows = torch.from_numpy(data.rows_in("train"))

    def logits(rows):
        return model(torch.from_numpy(np.stack([load(row) for row in rows.tolist()])))

    @torch.inference_mode()
    def auroc(split):
        rows = torch.from_numpy(data.rows_in(split))
        return mean_auroc(data.targets[rows], torch.cat(list(map(logits, rows.split(size))))[:, None].numpy())

    started = time.perf_counter()
    for _ in range(epochs):
        for rows in training_rows[torch.randperm(len(training_rows))].split(size):
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(logits(rows), targets[rows]).backward()
            optimiser.step()
        auroc("val")
    return len(training_rows) * epochs / (time.perf_counter() - started), auroc("test")


def bootstrap(scratch):
    random = np.random.default_rng(0)
    targets, patients = random.integers(2, size=(21_000, 1)), list(map(str, random.integers(7000, size=21_000)))
    job = partial(bootstrap_auroc, targets, targets + random.normal(size=targets.shape), patients)
    return Table(["resamples", "predictions", "ms"], [["1,000", "21,000", milliseconds(_median_ms(job))]])


if __name__ == "__main__":
    logging.getLogger("milpe_export").setLevel(logging.WARNING)
    # Training comes first, so that its peak memory is its own.
    for part in (training, aggregators, bootstrap):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                print(part(Path(folder)), end="\n\n", flush=True)
