"""Multiple instance learning with positional encoding. Each command is a thin call of one function here."""

from typing import TYPE_CHECKING

from milpe_runtime import MilpeError, __version__
from milpe_runtime.lazy import lazy_names

if TYPE_CHECKING:
    from milpe.benchmarks.bench import bench
    from milpe.demonstration import demo
    from milpe.evaluation.evaluate import evaluate
    from milpe.exporting import export
    from milpe.run import Run
    from milpe.settings import Settings
    from milpe.training.train import extract, train

__all__ = ["MilpeError", "Run", "Settings", "__version__", "bench", "demo", "evaluate", "export", "extract", "train"]
__getattr__ = lazy_names(
    __name__,
    Run="run",
    Settings="settings",
    bench="benchmarks.bench",
    demo="demonstration",
    evaluate="evaluation.evaluate",
    export="exporting",
    extract="training.train",
    train="training.train",
)
