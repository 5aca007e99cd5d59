"""Multiple instance learning with positional encoding. Each command is a thin call of one function here."""

from typing import TYPE_CHECKING

from milpe_runtime import MilpeError, __version__
from milpe_runtime.lazy import lazy_names

if TYPE_CHECKING:
    from milpe.benchmarks.bench import bench
    from milpe.cluster import ClusterPredictor
    from milpe.data.public_sets import make_manifest
    from milpe.demonstration import demo
    from milpe.evaluation.evaluate import evaluate
    from milpe.evaluation.localisation import position_dependence
    from milpe.experiments.compare import compare
    from milpe.experiments.mipl.benchmark import reproduce_mipl
    from milpe.experiments.mnist_list import reproduce_mnist_list
    from milpe.exporting import export
    from milpe.run import Run
    from milpe.settings import Settings
    from milpe.training.pretraining import pretrain
    from milpe.training.train import extract, train

__all__ = [
    "ClusterPredictor",
    "MilpeError",
    "Run",
    "Settings",
    "__version__",
    "bench",
    "compare",
    "demo",
    "evaluate",
    "export",
    "extract",
    "make_manifest",
    "position_dependence",
    "pretrain",
    "reproduce_mipl",
    "reproduce_mnist_list",
    "train",
]
__getattr__ = lazy_names(
    __name__,
    ClusterPredictor="cluster",
    Run="run",
    Settings="settings",
    bench="benchmarks.bench",
    compare="experiments.compare",
    position_dependence="evaluation.localisation",
    demo="demonstration",
    evaluate="evaluation.evaluate",
    export="exporting",
    extract="training.train",
    make_manifest="data.public_sets",
    pretrain="training.pretraining",
    reproduce_mnist_list="experiments.mnist_list",
    reproduce_mipl="experiments.mipl.benchmark",
    train="training.train",
)
