"""What a run or a bundle holds, as tables."""

from typing import TYPE_CHECKING, Any

from milpe.reports.table import Table, figure, milliseconds
from milpe_runtime import Bundle, Recipe

if TYPE_CHECKING:
    from milpe.run import Run


def run_tables(run: "Run") -> dict[str, Table]:
    from milpe.reports.evaluation import metrics_table  # loads the charting library

    model = _model_table(run.summary, run.task.kind, run.task.outputs, run.recipe, run.feature_width)
    return {f"Run {run.folder}": model, "Accuracy": metrics_table(run.metrics)}


def bundle_tables(bundle: Bundle) -> dict[str, Table]:
    rows = [
        [
            str(check.variant) + (f" ({check.int8_share:.0%})" if check.int8_share else ""),
            "failed" if not check.passed else "unverified" if check.seconds is None else "passed",
            milliseconds(check.seconds and 1000 * check.seconds),
            str(check.fidelity.bags),
            figure(check.fidelity.mean_difference, ".2g"),
            figure(check.fidelity.max_difference, ".2g"),
            figure(check.fidelity.auroc_loss, ".4f"),
            figure(check.fidelity.feature_error, ".2g"),
        ]
        for check in sorted(bundle.checks, key=lambda check: (not check.passed, check.seconds or 0))
    ]
    header = ["engine", "check", "ms", "bags", "mean |dp|", "max |dp|", "AUROC loss", "feature error"]
    model = _model_table(bundle.model, bundle.task, bundle.labels, bundle.recipe, bundle.feature_width)
    return {f"Bundle {bundle.folder} ({bundle.id[:12]})": model, "Against FP32 PyTorch": Table(header, rows)}


def _model_table(about: dict[str, Any], task: str, labels: list[str], recipe: Recipe | None, width: int) -> Table:
    source = f"ready features of {width}"
    if recipe:
        colour = "grey" if recipe.channels == 1 else "RGB"
        source = f"{recipe.rows}x{recipe.columns} {colour} patches of {recipe.patch}, {recipe.intensity}"
    parts = [about.get(part) or "-" for part in ("extractor", "position", "aggregator")]
    return Table(
        ["task", "input", "extractor", "position", "aggregator"], [[f"{task}: {', '.join(labels)}", source, *parts]]
    )
