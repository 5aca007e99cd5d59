import io
import json
import runpy
import shutil
import subprocess
import warnings
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from pydicom import uid

from milpe.cli import main
from milpe_runtime import Predictor
from milpe_runtime.pacs import Rules, process
from milpe_runtime.pacs.results import to_bytes
from orthanc_host import free_port
from radiographs import radiograph, saved


@pytest.fixture(scope="module")
def predictor(bundle):
    with Predictor(bundle) as predictor:
        yield predictor


def coded(meaning):
    item = pydicom.Dataset()
    item.CodeMeaning = meaning
    return [item]


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({}, "eligible"),
        ({"ViewPosition": "ap", "BodyPartExamined": "Thorax", "SeriesDescription": "Chest AP and LAT"}, "eligible"),
        ({"ViewPosition": ..., "ViewCodeSequence": coded("postero-anterior")}, "eligible"),
        ({"ViewPosition": "", "SeriesDescription": "W Chest_PA"}, "eligible"),
        ({"BodyPartExamined": ..., "AnatomicRegionSequence": coded("Chest")}, "eligible"),
        ({"SOPClassUID": uid.CTImageStorage}, "sop-class"),
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "for-processing"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "for-processing"),
        ({"BodyPartExamined": "HIP"}, "body-part"),
        ({"BodyPartExamined": ""}, "no-body-part"),
        ({"ViewPosition": "LL"}, "view"),
        ({"PatientOrientation": ["A", "F"]}, "view"),
        ({"SeriesDescription": "Chest lat."}, "view"),
        ({"ViewPosition": ..., "SeriesDescription": "PA and LAT"}, "no-view"),
        ({"PatientSpeciesDescription": "Canine"}, "species"),
        ({"Manufacturer": "milpe"}, "own-result"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_routing(tags, reason):
    assert Rules().decide(radiograph(**tags)).reason == reason


def test_missing_tags_can_be_let_through_but_wrong_ones_cannot():
    lenient = Rules(missing_view="score", missing_body_part="score")
    assert lenient.decide(radiograph(ViewPosition=..., BodyPartExamined=...)).is_eligible
    assert not lenient.decide(radiograph(ViewPosition=..., PatientOrientation=["P", "F"])).is_eligible


def test_a_dry_run_explains_the_real_files(real_data):
    rows = json.loads(CliRunner().invoke(main, ["pacs", "dry-run", str(real_data / "dicom"), "--json"]).stdout)
    reasons = {Path(row["path"]).stem: row["reason"] for row in rows}
    assert [reasons[it] for it in ("RG1_J2KI", "RG2_JPLY_fixed", "CT_RLELossless")] == [
        "eligible",
        "body-part",
        "sop-class",
    ]


def test_the_report_holds_the_scores_and_both_results_lie_in_the_study(predictor):
    source = radiograph()
    outcome = process(to_bytes(source), predictor)
    report, picture = highdicom.sr.srread(io.BytesIO(to_bytes(outcome.results[0]))), outcome.results[1]
    (group,) = report.content.get_image_measurement_groups()
    expected = predictor.predict(source).probabilities["stripes"], predictor.bundle.thresholds[0]
    assert [it.value / 100 for it in group.get_measurements()] == pytest.approx(expected, abs=1e-5)
    assert group.finding_type.meaning == "stripes"
    assert group.source_images[0].referenced_sop_instance_uid == source.SOPInstanceUID
    assert predictor.bundle.id.encode() in to_bytes(outcome.results[0])
    assert picture.pixel_array.shape[2] == 3
    for result, again in zip(outcome.results, process(source, predictor).results, strict=True):
        assert (result.StudyInstanceUID, result.PatientID) == (source.StudyInstanceUID, source.PatientID)
        assert result.SOPInstanceUID == again.SOPInstanceUID
        assert process(to_bytes(result), predictor, Rules(sop_classes=["*"])).reason == "own-result"
    assert process(radiograph(), predictor).results[0].SOPInstanceUID != report.SOPInstanceUID


HEADERS = {
    "usual": {"PatientOrientation": ["L", "F"]},
    "Japanese": {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎=やまだ^たろう"},
    "Cyrillic": {"SpecificCharacterSet": "ISO_IR 144", "PatientName": "Иванов^Иван"},
    "absent": dict.fromkeys(
        ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"), ...
    ),
    "odd": {
        "PatientSex": "U",
        "PatientBirthDate": "00000000",
        "StudyTime": "10:15:00",
        "StudyID": "x" * 30,
        "PatientOrientation": ["L", "L"],
    },
    "a hand": {"BodyPartExamined": "HAND", "Laterality": "L"},
}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("name", HEADERS)
def test_any_header_gives_valid_results_that_keep_the_name(predictor, tmp_path, name):
    with warnings.catch_warnings(action="ignore"):
        results = process(to_bytes(radiograph(**HEADERS[name])), predictor, Rules(body_parts=["*"])).results
    assert len(results) == 2
    for result in results:
        verdict = subprocess.run(["dciodvfy", saved(result, tmp_path / "r.dcm")], capture_output=True)
        assert [line for line in verdict.stderr.splitlines() if b"Error" in line] == []
        if name in ("Japanese", "Cyrillic"):
            assert pydicom.dcmread(tmp_path / "r.dcm").PatientName == HEADERS[name]["PatientName"]


def test_a_bad_file_is_a_failure_and_not_a_score(predictor):
    for source in (b"text", to_bytes(radiograph())[:-900], radiograph(np.zeros((9, 9), np.uint16))):
        outcome = process(source, predictor)
        assert (outcome.status, outcome.results, outcome.probabilities) == ("failed", [], {})


def test_predict_writes_dicom_results(bundle, images, tmp_path):
    inputs = saved(radiograph(), tmp_path / "chest"), images[0]
    result = CliRunner().invoke(
        main, list(map(str, ["predict", bundle.folder, *inputs, "--dicom-out", tmp_path / "out"]))
    )
    assert (result.exit_code, "is not DICOM" in result.stderr) == (0, True)
    assert sorted(pydicom.dcmread(it).Modality for it in (tmp_path / "out").iterdir()) == ["OT", "SR"]


def test_the_pynetdicom_example_sends_results_on(predictor):
    pynetdicom = pytest.importorskip("pynetdicom")
    received, port = [], free_port()
    archive = pynetdicom.AE("ARCHIVE")
    archive.supported_contexts = pynetdicom.StoragePresentationContexts
    archive.add_supported_context(uid.Comprehensive3DSRStorage)
    handlers = [(pynetdicom.evt.EVT_C_STORE, lambda event: received.append(event.dataset.Modality) or 0)]
    serve = runpy.run_path(str(Path(__file__).parents[2] / "examples/dicom_node.py"))["serve"]
    servers = [archive.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)]
    servers.append(serve(predictor, ("127.0.0.1", 0), ("127.0.0.1", port)))
    sender = pynetdicom.AE()
    sender.add_requested_context(uid.DigitalXRayImageStorageForPresentation, uid.ExplicitVRLittleEndian)
    association = sender.associate(*servers[1].server_address)
    statuses = [association.send_c_store(radiograph(ViewPosition=view)).Status for view in ("PA", "LL")]
    association.release()
    for server in servers:
        server.shutdown()
    assert (statuses, received) == ([0, 0], ["SR", "OT"])
