"""Turns the label tables of public chest radiograph sets into manifests. Only frontal views are kept."""

import csv
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from milpe.data.labels import canonical
from milpe.data.tables import Table, fold, read_table
from milpe_runtime.errors import MilpeError, require_choice
from milpe_runtime.results import as_text
from milpe_runtime.storage import PathLike, new_file

logger = logging.getLogger(__name__)

Row = tuple[Path, str, str, dict[str, str]]
"""An image, its patient, its split and its labels."""


def make_manifest(kind: str, folder: PathLike, output: PathLike, *, overwrite: bool = False) -> int:
    """From the set as it is published, in `folder`. Images that were not downloaded are left out. Returns the rows."""
    require_choice("data set", kind, _READERS)
    if (output := Path(output)).exists() and not overwrite:
        raise MilpeError(f"{output}: already exists; choose another name or pass --overwrite")
    listed = list(_READERS[kind](Path(folder)))
    if not (rows := [row for row in listed if row[0].is_file()]):
        raise MilpeError(f"{folder}: holds none of the {len(listed):,} frontal images that its tables list")
    if len(rows) < len(listed):
        logger.warning("%s: %d listed images are not there, and are left out", folder, len(listed) - len(rows))
    findings = sorted({name for *_, labels in listed for name in labels if name})
    has_splits = all(split for _, _, split, _ in rows)
    with new_file(output) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        titles = (as_text(fold(name).replace(" ", "_")) for name in findings)
        table.writerow(["path", "patient", *["split"] * has_splits, *titles])
        for path, patient, split, labels in rows:
            # In these sets a finding that the report does not mention counts as absent.
            cells = [canonical(labels.get(name) or "0") for name in findings]
            cells = [cell if cell == "-1" else as_text(cell) for cell in cells]
            relative = os.path.relpath(path, output.parent)
            table.writerow(
                [
                    relative if relative == as_text(relative) else f"./{relative}",
                    as_text(patient),
                    *[as_text(split)] * has_splits,
                    *cells,
                ]
            )
    return len(rows)


def _mimic(folder: Path) -> Iterator[Row]:
    studies = _table(folder, "mimic-cxr-*-chexpert.csv*", "study_id")
    findings = [name for name in studies.header if name and fold(name) not in ("subject_id", "study_id")]
    labels = {
        study: dict(zip(findings, cells, strict=True)) for study, *cells in studies.records("study_id", *findings)
    }
    metadata = _table(folder, "mimic-cxr-*-metadata.csv*", "dicom_id").records("dicom_id", "ViewPosition")
    frontal = {image for image, view in metadata if view.upper() in ("PA", "AP")}
    splits = _table(folder, "mimic-cxr-*-split.csv*", "dicom_id")
    for image, study, patient, split in splits.records("dicom_id", "study_id", "subject_id", "split"):
        if image in frontal and study in labels:
            yield folder / f"files/p{patient[:2]}/p{patient}/s{study}/{image}.jpg", patient, split, labels[study]


def _chexpert(folder: Path) -> Iterator[Row]:
    """Its small validation set, which radiologists labelled, becomes the test split."""
    for file, split in (("train.csv", "train"), ("valid.csv", "test")):
        table = _table(folder, file, "Path")
        others = ("path", "sex", "age", "frontal/lateral", "ap/pa", "")
        findings = [name for name in table.header if fold(name) not in others]
        for path, view, *cells in table.records("Path", "Frontal/Lateral", *findings):
            parts = path.replace("\\", "/").split("/")[-4:]  # the split's folder, the patient, the study, the view
            if fold(view) == "frontal" and len(parts) == 4:
                yield folder.joinpath(*parts), parts[1], split, dict(zip(findings, cells, strict=True))


def _nih(folder: Path) -> Iterator[Row]:
    table = _table(folder, "Data_Entry_2017*.csv", "Image Index")
    places = {path.name: path for path in folder.rglob("*.png")}
    test_list = folder / "test_list.txt"
    held_out = set(test_list.read_text().split()) if test_list.exists() else None
    for image, patient, findings in table.records("Image Index", "Patient ID", "Finding Labels"):
        split = "" if held_out is None else "test" if image in held_out else "train"
        yield places.get(image, folder / image), patient, split, dict.fromkeys(map(fold, findings.split("|")), "1")


def _table(folder: Path, pattern: str, key_column: str) -> Table:
    if not (found := sorted(folder.glob(pattern))):
        raise MilpeError(f"{folder}: has no {pattern}")
    return read_table(found[-1], key_column)


_READERS: dict[str, Callable[[Path], Iterator[Row]]] = {"mimic-cxr-jpg": _mimic, "chexpert": _chexpert, "nih": _nih}
