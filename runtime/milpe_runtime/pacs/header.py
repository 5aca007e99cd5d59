"""Reads a source's header, whatever state it is in, and gives its results the same patient and study."""

import hashlib
import re
from datetime import datetime
from typing import Any

from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID

MANUFACTURER = "milpe"


def text(dataset: Dataset, keyword: str) -> str:
    """A tag's values, joined by backslashes. A tag that is absent or unreadable is empty."""
    try:
        value = dataset.get(keyword)
        parts = value if isinstance(value, MultiValue) else [value or ""]
        return "\\".join(map(str, parts)).strip(" \0")
    except Exception:  # pydicom converts a value on first use, and raises many types
        return ""


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    try:
        return [item for item in dataset.get(keyword) or [] if isinstance(item, Dataset)]
    except Exception:  # as above
        return []


def derived_uid(*parts: str) -> UID:
    """The same parts give the same UID, so a result that is stored twice stands once."""
    return UID(f"2.25.{int.from_bytes(hashlib.sha256(chr(0).join(parts).encode()).digest()[:16])}")


def source_identity(source: Dataset) -> Dataset:
    """What refers to the source. A UID that it lacks is derived from its pixels."""
    identity = Dataset()
    identity.SOPClassUID = text(source, "SOPClassUID") or "1.2.840.10008.5.1.4.1.1.7"
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        uid = text(source, keyword) or derived_uid(keyword, hashlib.sha256(source.PixelData).hexdigest())
        setattr(identity, keyword, uid)
    return identity


def patient_and_study(source: Dataset) -> Dataset:
    """In UTF-8. A value that breaks the standard is mended or emptied, except the IDs that a PACS files it under."""
    copied = Dataset()
    copied.SpecificCharacterSet = "ISO_IR 192"
    copied.PatientID, copied.AccessionNumber = text(source, "PatientID"), text(source, "AccessionNumber")
    copied.PatientName, copied.ReferringPhysicianName = (
        "=".join(map(clean, text(source, keyword).split("\\")[0].split("=")[:3]))
        for keyword in ("PatientName", "ReferringPhysicianName")
    )
    copied.PatientSex = _matching(r"[MFO]", text(source, "PatientSex")[:1].upper())
    copied.PatientBirthDate, copied.StudyDate = (
        _date(text(source, "PatientBirthDate")),
        _date(text(source, "StudyDate")),
    )
    time = text(source, "StudyTime").replace(":", "")
    copied.StudyTime = _matching(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", time)
    copied.StudyID = clean(text(source, "StudyID"), 16)
    for keyword in ("IssuerOfPatientID", "StudyDescription"):
        if value := clean(text(source, keyword)):
            setattr(copied, keyword, value)
    return copied


def clean(value: Any, length: int = 64) -> str:
    """Fit for a tag of one value."""
    return re.sub(r"[\x00-\x1f\x7f\\]", " ", str(value))[:length].strip()


def _matching(pattern: str, value: str) -> str:
    return value if re.fullmatch(pattern, value, re.ASCII) else ""


def _date(value: str) -> str:
    digits = _matching(r"[12]\d{7}", re.sub(r"[.\-]", "", value))
    try:
        datetime.strptime(digits, "%Y%m%d")
    except ValueError:
        return ""
    return digits
