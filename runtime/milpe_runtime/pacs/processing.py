"""Route, score and build results: all of a PACS plugin that is not about its PACS."""

from dataclasses import dataclass, field

from pydicom.dataset import Dataset

from milpe_runtime.errors import InputError, MilpeError
from milpe_runtime.images import dicom
from milpe_runtime.pacs.results import build_results
from milpe_runtime.pacs.routing import Rules
from milpe_runtime.predictor import Predictor

SCORED, SKIPPED, FAILED = "scored", "skipped", "failed"


@dataclass(frozen=True)
class Outcome:
    """All but `results` is free of patient identifiers."""

    status: str
    """scored, skipped or failed"""
    reason: str
    explanation: str
    probabilities: dict[str, float] = field(default_factory=dict)
    results: list[Dataset] = field(default_factory=list, repr=False)
    """The report and the picture, to be stored. The same image and model always give the same UIDs."""


def process(source: bytes | Dataset, predictor: Predictor, rules: Rules | None = None) -> Outcome:
    """A fault of the input is an outcome. A fault of the host, such as a GPU's, is raised, and is worth a retry."""
    if not predictor.bundle.recipe:
        raise MilpeError(f"{predictor.bundle.folder}: takes ready features, not images")
    try:
        dataset = dicom.parse(source)
        decision = (rules or Rules()).decide(dataset)
        if not decision.is_eligible:
            return Outcome(SKIPPED, *decision)
        prediction = predictor.predict(dataset, heatmap=True)
    except InputError as error:
        return Outcome(FAILED, "unreadable", str(error).rpartition(">: ")[2])
    return Outcome(SCORED, *decision, prediction.probabilities, build_results(dataset, prediction, predictor.bundle))
