"""The toolkit's command line. A command imports its work only when it runs, so that help is instant."""

from milpe.cli import (
    bench,
    compare,
    demo,
    evaluate,
    export,
    extract,
    info,
    manifest,
    predict,
    pretrain,
    reproduce,
    train,
)
from milpe_runtime.cli import program

_MODULES = (bench, compare, demo, evaluate, export, extract, info, manifest, predict, pretrain, reproduce, train)

main = program(
    """Classify large images by multiple instance learning.

\b
milpe train labels.csv --label cardiomegaly -o run
milpe export run -o bundle
milpe predict bundle images/ -o results.csv --heatmaps maps/""",
    [getattr(module, module.__name__.rpartition(".")[2]) for module in _MODULES],
)
