"""Where in a bag a finding lies: a table of boxes on the images, or of positive instances."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from milpe.data.manifest import Manifest
from milpe.data.tables import fold, is_number, read_table, refuse
from milpe_runtime.arrays import Mask
from milpe_runtime.errors import MilpeError
from milpe_runtime.images.read import read_image
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.storage import PathLike

logger = logging.getLogger(__name__)

Findings = dict[str, dict[str, Mask]]
"""By label and by the bag's name in the manifest, which instances are positive."""
_BOX = ("x", "y", "width", "height")


def read_findings(path: PathLike, data: Manifest, recipe: Recipe | None, sizes: np.ndarray) -> Findings:
    """A patch is positive if a box touches it. Rows about other files or other labels are passed over."""
    table = read_table(Path(path), "path")
    columns = _BOX if recipe and table.column("instance") is None else ("instance",)
    rows = {file.resolve(): row for row, file in enumerate(data.paths)}
    labels = {fold(label): label for label in data.task.outputs}
    if (named := table.column("finding", "label")) is None and len(labels) > 1:
        raise MilpeError(f"{path}: needs a 'finding' column, as there are several labels")
    found: Findings = defaultdict(dict)
    problems, passed_over = [], 0
    records = zip(table.row_numbers, named or [*labels] * len(table.rows), table.records("path", *columns), strict=True)
    for number, label, (name, *cells) in records:
        row = rows.get((file := table.path.parent / name.replace("\\", "/")).resolve())
        if row is None or fold(label) not in labels:
            passed_over += 1
            continue
        if not all(map(is_number, cells)):
            problems.append(f"row {number}: expected a number in each of {', '.join(columns)}")
            continue
        values = [float(cell.replace(",", ".")) for cell in cells]
        positive = _touched(values, file, recipe) if recipe and len(values) > 1 else np.arange(sizes[row]) == values[0]
        if not positive.any():
            problems.append(f"row {number}: lies outside {name}")
        own = found[labels[fold(label)]]
        own[data.names[row]] = own.get(data.names[row], False) | positive
    refuse(
        table.path,
        problems if found or problems else [f"no row is about {', '.join(labels)} in a file of {data.source}"],
    )
    if passed_over:
        logger.warning("%s: %d rows are about other files or labels, and are passed over", path, passed_over)
    return found


def _touched(box: list[float], image: Path, recipe: Recipe) -> Mask:
    x, y, width, height = box
    rows, columns = (
        (edges[1:] > start) & (edges[:-1] < start + length)
        for pixels, count, start, length in zip(
            read_image(image).shape, (recipe.rows, recipe.columns), (y, x), (height, width), strict=True
        )
        for edges in [np.linspace(0, pixels, count + 1)]
    )
    return np.outer(rows, columns).ravel()
