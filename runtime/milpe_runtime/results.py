"""Scores files into a CSV table and heat maps."""

import csv
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol, TextIO

import cv2

from milpe_runtime.bundle import Bundle
from milpe_runtime.errors import MilpeError
from milpe_runtime.images.read import read_file
from milpe_runtime.inputs import HEATMAP_SUFFIX, find_inputs
from milpe_runtime.journal import journal_for, resuming
from milpe_runtime.predictor import Prediction
from milpe_runtime.storage import PathLike, new_file

logger = logging.getLogger(__name__)


class Scorer(Protocol):
    """A `Predictor`, or something that spreads the work over several."""

    bundle: Bundle

    @property
    def variant(self) -> object: ...

    def predict_many(self, sources: Sequence[Path], *, heatmap: bool) -> Iterator[Prediction]: ...


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a file name or a label as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def predict_files(
    predictor: Scorer,
    inputs: Iterable[PathLike],
    output: PathLike | TextIO | None = None,
    heatmaps: PathLike | None = None,
    on_result: Callable[[Prediction, int], None] | None = None,
    dicom_out: PathLike | None = None,
) -> int:
    """Score files and folders into one CSV row each, and return how many failed.

    `on_result` is called with each prediction and the total number of inputs. `dicom_out` is a folder for each
    DICOM input's report and picture. If `output` is a file, an interrupted call carries on where it stopped.
    """
    paths = find_inputs(inputs, features=predictor.bundle.recipe is None)
    labels, has_uncertainty = predictor.bundle.labels, predictor.bundle.has_uncertainty
    failures, journal = 0, None

    def score(files: Sequence[Path]) -> Iterator[Prediction]:
        results = predictor.predict_many(files, heatmap=bool(heatmaps or dicom_out))
        if heatmaps:
            results = _saving_heatmaps(results, paths, Path(heatmaps))
        return _saving_dicom(results, predictor.bundle, Path(dicom_out)) if dicom_out else results

    with ExitStack() as stack:
        if isinstance(output, str | os.PathLike):
            _require_replaceable(path := Path(output))
            draft = stack.enter_context(new_file(path))
            journal = journal_for(path) if draft != path else None  # a pipe has none
            output = stack.enter_context(draft.open("w", encoding="utf-8", errors="backslashreplace", newline=""))
        table = csv.writer(output, lineterminator="\n") if output else None
        if table:
            table.writerow(["path", *map(as_text, labels), *["uncertainty"] * has_uncertainty, "error"])
        job = [predictor.bundle.id, str(predictor.variant), str(heatmaps), str(dicom_out)]
        for result in resuming(score, paths, journal, job) if journal else score(paths):
            failures += bool(result.error)
            if table:
                values = [
                    *result.probabilities.values(),
                    *[max(result.uncertainty.values(), default=0)] * has_uncertainty,
                ]
                scores = [""] * (len(labels) + has_uncertainty) if result.error else [f"{it:.6f}" for it in values]
                table.writerow([as_text(result.source), *scores, as_text(result.error or "")])
            if on_result:
                on_result(result, len(paths))
    if journal:
        journal.unlink(missing_ok=True)
    return failures


def _require_replaceable(output: Path) -> None:
    """Earlier results may be replaced. A manifest or an image named by mistake may not."""
    if output.is_file():
        with output.open("rb") as file:
            header = file.readline(2**16).strip()
        if header and not (header.startswith(b"path,") and header.endswith(b",error")):
            raise MilpeError(f"{output}: exists and is not a table of results, so it will not be replaced")


def _saving_heatmaps(results: Iterable[Prediction], paths: Sequence[Path], folder: Path) -> Iterator[Prediction]:
    """The maps mirror the inputs' folders and keep their full names, so that no two collide."""
    folder.mkdir(parents=True, exist_ok=True)
    parents = {parent: parent.resolve() for parent in {path.parent for path in paths}}
    root = os.path.commonpath(list(parents.values()) or [Path()])
    for result in results:
        if result.heatmap is not None:
            path = Path(result.source)
            with new_file(folder / parents[path.parent].relative_to(root) / (path.name + HEATMAP_SUFFIX)) as draft:
                draft.write_bytes(cv2.imencode(".png", cv2.cvtColor(result.heatmap, cv2.COLOR_RGB2BGR))[1].tobytes())
        yield result


def _saving_dicom(results: Iterable[Prediction], bundle: Bundle, folder: Path) -> Iterator[Prediction]:
    from milpe_runtime.images import dicom  # with highdicom, this takes most of a second to import
    from milpe_runtime.pacs.results import build_results, to_bytes

    folder.mkdir(parents=True, exist_ok=True)
    for result in results:
        if not result.error and dicom.recognises(data := read_file(Path(result.source))):
            for dataset in build_results(dicom.parse(data), result, bundle):
                with new_file(folder / f"{dataset.Modality}.{dataset.SOPInstanceUID}.dcm") as draft:
                    draft.write_bytes(to_bytes(dataset))
        elif not result.error:
            logger.warning("%r: is not DICOM, so it has no study to put DICOM results in", result.source)
        yield result
