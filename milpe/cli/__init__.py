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

main = program(
    """Classify large images by multiple instance learning.

\b
milpe train labels.csv --label cardiomegaly -o run
milpe export run -o bundle
milpe predict bundle images/ -o results.csv --heatmaps maps/""",
    [
        bench.bench,
        compare.compare,
        demo.demo,
        evaluate.evaluate,
        export.export,
        extract.extract,
        info.info,
        manifest.manifest,
        predict.predict,
        pretrain.pretrain,
        reproduce.reproduce,
        train.train,
    ],
)
