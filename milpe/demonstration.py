"""`milpe demo`: the whole job on handwritten digits, with nothing to download."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milpe.benchmarks.bench import bench
from milpe.data.digits import GRID, LABEL, write_digit_images
from milpe.exporting import export
from milpe.run import Run
from milpe.settings import MNIST
from milpe.training.train import train
from milpe_runtime import Bundle, Predictor, predict_files
from milpe_runtime.storage import PathLike, require_free

logger = logging.getLogger(__name__)

_MARKER = ".milpe-demo"
_IMAGES_PREDICTED = 20


@dataclass(frozen=True)
class Demo:
    runs: dict[str, Run]
    """By position encoding."""
    bundle: Bundle
    bench: dict[str, Any]


def demo(output: PathLike = "demo") -> Demo:
    """Train with and without positions, export, predict with heat maps, and bench. Replaces an earlier demo."""
    folder = Path(output)
    require_free(folder, _MARKER, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    logger.info("tiling digits into images: is there a nine?")
    manifest = write_digit_images(folder / "data")
    runs = {}
    for position in ("none", "sinusoidal"):
        logger.info("training with --position %s", position)
        options = {"labels": [LABEL], "extractor": MNIST, "grid": GRID, "position": position, "epochs": 20}
        runs[position] = train(manifest, folder / f"run-{position}", overwrite=True, **options)
    bundle = export(runs["sinusoidal"], folder / "bundle", overwrite=True)
    logger.info("predicting and timing")
    images = sorted(manifest.parent.glob("images/test-*"))[:_IMAGES_PREDICTED]
    with Predictor(bundle) as predictor:
        predict_files(predictor, images, folder / "results.csv", folder / "heatmaps")
    return Demo(runs, bundle, bench(bundle.folder, output=folder / "bench", inputs=images))
