"""Decides from its header whether an image is one that the model is for."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pydicom import uid
from pydicom.dataset import Dataset

from milpe_runtime.errors import MilpeError, require_choice
from milpe_runtime.pacs.header import MANUFACTURER, items, text

ANY = "*"
_FOR_PROCESSING = uid.DigitalXRayImageStorageForProcessing
_LATERAL = re.compile(r"\b(LAT|LATERAL|LATERALE|LL|RL|SEITLICH|PROFIL)\b")
_CODED_VIEWS = {"POSTERO-ANTERIOR": "PA", "ANTERO-POSTERIOR": "AP", "POSTEROANTERIOR": "PA", "ANTEROPOSTERIOR": "AP"}


class Decision(NamedTuple):
    """Neither text quotes the header, so both can be logged."""

    reason: str
    """`eligible`, or the rule that the image fails."""
    explanation: str

    @property
    def is_eligible(self) -> bool:
        return self.reason == "eligible"


@dataclass(frozen=True)
class Rules:
    """By default, frontal chest radiographs. `"*"` in a list lets anything through."""

    sop_classes: tuple[str, ...] = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)
    body_parts: tuple[str, ...] = ("CHEST", "THORAX")
    views: tuple[str, ...] = ("PA", "AP")
    missing_body_part: str = "skip"
    missing_view: str = "skip"

    def __post_init__(self) -> None:
        for name in ("sop_classes", "body_parts", "views"):
            values = getattr(self, name)
            if isinstance(values, str) or not values or not all(isinstance(value, str) for value in values):
                raise MilpeError(f"{name} must be a list of texts")
            object.__setattr__(self, name, tuple(value.strip().upper() for value in values))
        for name in ("missing_body_part", "missing_view"):
            require_choice(name, getattr(self, name), ("skip", "score"))

    def decide_by_class(self, sop_class: str) -> Decision | None:
        """The decision, where the SOP class alone settles it."""
        if sop_class in self.sop_classes or (ANY in self.sop_classes and sop_class != _FOR_PROCESSING):
            return None
        if sop_class == _FOR_PROCESSING:
            return _UNPROCESSED
        name = uid.UID_dictionary.get(sop_class, ("unknown",))[0]
        return Decision("sop-class", f"its SOP class ({name}) is not one that is scored")

    def decide(self, header: Dataset) -> Decision:
        if text(header, "Manufacturer") == MANUFACTURER:
            return Decision("own-result", "it is one of milpe's own results")
        if decision := self.decide_by_class(text(header, "SOPClassUID")):
            return decision
        if (
            text(header, "PresentationIntentType").upper() == "FOR PROCESSING"
            and _FOR_PROCESSING not in self.sop_classes
        ):
            return _UNPROCESSED
        if (species := text(header, "PatientSpeciesDescription").upper()) and not re.search("HOMO|HUMAN", species):
            return Decision("species", "the patient is not human")
        for what, found, wanted, if_missing in (
            ("body part", _body_part(header), self.body_parts, self.missing_body_part),
            ("view", _view(header), self.views, self.missing_view),
        ):
            rule = what.replace(" ", "-")
            if ANY not in wanted and found and found not in wanted:
                return Decision(rule, f"its {what} is not {' or '.join(wanted)}")
            if ANY not in wanted and not found and if_missing == "skip":
                return Decision(f"no-{rule}", f"its header does not give the {what}")
        return Decision("eligible", "its class, intent, body part and view pass the rules")


_UNPROCESSED = Decision("for-processing", "it is FOR PROCESSING, so not yet as a reader would see it")


def _coded(header: Dataset, keyword: str) -> str:
    return next((text(item, "CodeMeaning").upper() for item in items(header, keyword)), "")


def _body_part(header: Dataset) -> str:
    return text(header, "BodyPartExamined").upper() or _coded(header, "AnatomicRegionSequence")


def _view(header: Dataset) -> str:
    """A view tag is sometimes left at the protocol's default, so any sign of a lateral view outweighs it."""
    coded = _coded(header, "ViewCodeSequence")
    stated = text(header, "ViewPosition").upper() or _CODED_VIEWS.get(coded, coded)
    words = re.sub(r"[^A-Z]", " ", text(header, "SeriesDescription").upper())
    described = set(words.split()) & {"PA", "AP"}
    rows_run_sideways = text(header, "PatientOrientation").upper()[:1] in ("A", "P")
    if stated in ("", "PA", "AP") and (
        rows_run_sideways or _LATERAL.search(coded) or (_LATERAL.search(words) and not described)
    ):
        return "LATERAL"
    return stated or (described.pop() if len(described) == 1 and not _LATERAL.search(words) else "")
