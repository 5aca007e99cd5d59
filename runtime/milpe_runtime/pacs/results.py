"""A prediction as DICOM objects in its source's study: a TID 1500 report, and a picture that any viewer shows."""

import io
import re
from typing import Any

import highdicom
from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from milpe_runtime import __version__
from milpe_runtime.bundle import Bundle
from milpe_runtime.images.heatmap import with_caption
from milpe_runtime.pacs.header import MANUFACTURER, clean, derived_uid, patient_and_study, source_identity, text
from milpe_runtime.predictor import Prediction

NOTICE = "RESEARCH USE ONLY. Not for diagnosis."
_SCHEME = "99MILPE"
_PERCENT = Code("%", "UCUM", "percent")
_CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
_THRESHOLD, _DECISION = Code("THRESHOLD", _SCHEME, "Operating threshold"), Code("DECISION", _SCHEME, "Model decision")
_DECISIONS = {True: Code("10828004", "SCT", "Positive"), False: Code("260385009", "SCT", "Negative")}
_FINDINGS = {
    "atelectasis": Code("46621007", "SCT", "Atelectasis"),
    "cardiomegaly": Code("8186001", "SCT", "Cardiomegaly"),
    "pleural effusion": Code("60046008", "SCT", "Pleural effusion"),
    "pneumonia": Code("233604007", "SCT", "Pneumonia"),
    "pneumothorax": Code("36118008", "SCT", "Pneumothorax"),
}
_MOST_LINES = 16


def build_results(source: Dataset, prediction: Prediction, bundle: Bundle) -> list[Dataset]:
    """The report and the picture. The prediction must have its heat map."""
    identity, shared = source_identity(source), patient_and_study(source)
    # highdicom refuses many real headers, so it is given a blank patient and the real one is put in afterwards.
    for element in shared:
        identity.add_new(element.tag, element.VR, None)

    def common(kind: str, series_number: int) -> dict[str, Any]:
        return {
            "series_instance_uid": derived_uid(identity.SOPInstanceUID, bundle.id, kind, "series"),
            "sop_instance_uid": derived_uid(identity.SOPInstanceUID, bundle.id, kind),
            "series_number": series_number,
            "instance_number": 1,
            "series_description": f"milpe {kind} (research use only)",
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": f"model {bundle.id[:16]}",
            "software_versions": __version__,
        }

    results = [
        sr.Comprehensive3DSR(
            [identity], _report(identity, prediction, bundle), is_complete=True, **common("report", 9001)
        ),
        _picture(source, identity, prediction, bundle, common("heat map", 9002)),
    ]
    for result in results:
        result.update(shared)
        result.DeviceUID = derived_uid(bundle.id)
    return list(results)


def to_bytes(dataset: Dataset) -> bytes:
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _report(identity: Dataset, prediction: Prediction, bundle: Bundle) -> Any:
    algorithm = sr.AlgorithmIdentification(MANUFACTURER, __version__, [f"model {bundle.id}", NOTICE])
    groups = []
    for index, (label, probability) in enumerate(prediction.probabilities.items()):
        values = [(_CERTAINTY, probability), *((_THRESHOLD, it) for it in bundle.thresholds[index : index + 1])]
        name = clean(label) or str(index)
        own_code = Code(derived_uid(label)[-16:], _SCHEME, name)
        groups.append(
            sr.MeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(derived_uid(identity.SOPInstanceUID, bundle.id, "finding", label), name),
                finding_type=_FINDINGS.get(label.lower().replace("_", " "), own_code),
                algorithm_id=algorithm,
                measurements=[sr.Measurement(concept, round(100 * value, 4), _PERCENT) for concept, value in values],
                qualitative_evaluations=[sr.QualitativeEvaluation(_DECISION, _DECISIONS[prediction.positive[label]])],
                source_images=[sr.SourceImageForMeasurementGroup(identity.SOPClassUID, identity.SOPInstanceUID)],
            )
        )
    device = sr.DeviceObserverIdentifyingAttributes(derived_uid(bundle.id), MANUFACTURER)
    observer = sr.ObservationContext(
        observer_device_context=sr.ObserverContext(sr.CodedConcept("121007", "DCM", "Device"), device)
    )
    return sr.MeasurementReport(observer, Code("43468-8", "LN", "XR unspecified body region"), groups)


def _picture(source: Dataset, identity: Dataset, prediction: Prediction, bundle: Bundle, common: dict[str, Any]) -> Any:
    assert prediction.heatmap is not None
    thresholds = dict(zip(bundle.labels, bundle.thresholds, strict=False))
    lines = [
        f"{label}: {_DECISIONS[prediction.positive[label]].meaning.lower()} (threshold {thresholds[label]:.3f})"
        for label in sorted(thresholds, key=lambda label: not prediction.positive[label])[:_MOST_LINES]
    ]
    pixels = with_caption(prediction.heatmap, [*lines, f"milpe {__version__}, model {bundle.id[:16]}", NOTICE])
    picture: Any = highdicom.sc.SCImage(
        pixels, "RGB", 8, "PATIENT", identity.StudyInstanceUID, patient_orientation=("L", "F"), **common
    )
    # The constructor demands an orientation. The true one is the source's, or unknown.
    orientation = text(source, "PatientOrientation").upper()
    is_valid = re.fullmatch(r"([APLRHF])[APLRHF]{0,2}\\(?!\1)[APLRHF]{1,3}", orientation)
    picture.PatientOrientation = orientation.split("\\") if is_valid else None
    if text(source, "BodyPartExamined").upper() in ("CHEST", "THORAX"):
        picture.BodyPartExamined = "CHEST"
    else:
        picture.Laterality = side if (side := text(source, "Laterality").upper()) in ("L", "R") else None
    reference = Dataset()
    reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = identity.SOPClassUID, identity.SOPInstanceUID
    picture.SourceImageSequence, picture.ImageComments = [reference], NOTICE
    if text(source, "BurnedInAnnotation") in ("YES", "NO"):
        picture.BurnedInAnnotation = text(source, "BurnedInAnnotation")
    return picture
