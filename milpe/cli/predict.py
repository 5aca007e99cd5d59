import json
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

import milpe
import milpe_runtime
from milpe.cli import options

if TYPE_CHECKING:
    from milpe_runtime import Prediction


@click.command()
@click.argument("bundle", type=click.Path())
@click.argument("inputs", metavar="INPUT...", type=click.Path(), nargs=-1, required=True)
@click.option("-o", "--output", type=click.Path(), help="The CSV file to write.  [default: stdout]")
@click.option("--heatmaps", type=click.Path(), help="A folder for a picture of each image's attention.")
@click.option("--dicom-out", type=click.Path(), help="A folder for each DICOM input's report and picture, as DICOM.")
@options.engine
@options.precision
@options.device
@options.threads
@options.ray
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each input, with its attention.")
def predict(
    bundle: str,
    inputs: tuple[str, ...],
    output: str | None,
    heatmaps: str | None,
    dicom_out: str | None,
    ray: str | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Score images, or folders of them.

    A file that cannot be scored gets an error in its own row, and the exit status is then 1.

    \b
    milpe predict bundle images/ -o results.csv --heatmaps maps/
    """
    from milpe_export.progress import progress_bar

    opened: Any = (
        nullcontext(milpe.ClusterPredictor(ray, bundle, **choices))
        if ray
        else milpe_runtime.Predictor(bundle, **choices)
    )
    with (
        opened as predictor,
        progress_bar(f"scoring ({predictor.variant})") as bar,
    ):
        rows_are_shown = sys.stdout.isatty() and (as_json or not output)

        def on_result(result: "Prediction", total: int) -> None:
            bar.total = total
            if not rows_are_shown:
                bar.update()
            if as_json:
                scores = {"probabilities": result.probabilities, "positive": result.positive}
                scores |= {"uncertainty": result.uncertainty} if result.uncertainty else {}
                row = {"path": result.source, **scores, "attention": result.attention.tolist(), "error": result.error}
                click.echo(json.dumps(row))

        table = output or (None if as_json else sys.stdout)
        failures = milpe_runtime.predict_files(predictor, inputs, table, heatmaps, on_result, dicom_out)
    if failures:
        raise click.ClickException(f"{failures} of {bar.total} inputs could not be scored; see the error column")
