import json
import os
import signal
import subprocess
import time

import pydicom
import pytest
from click.testing import CliRunner

from milpe_runtime.cli import main
from milpe_runtime.pacs.orthanc.ledger import Ledger
from orthanc_host import DCMTK, ORTHANC, Host, free_port, own_network, soak, stray_packets, wait_for
from radiographs import radiograph, saved

pytestmark = pytest.mark.skipif(not (ORTHANC and DCMTK), reason="Orthanc or DCMTK is not installed")


@pytest.fixture(autouse=True)
def is_isolated():
    with own_network() as isolated:
        yield isolated


def pacs(*arguments):
    return CliRunner().invoke(main, ["pacs", *map(str, arguments)], catch_exceptions=False)


def test_each_image_gets_one_of_three_outcomes_and_the_archive_is_left_alone(bundle, tmp_path, is_isolated):
    old, good, side, blank = (
        saved(it, tmp_path / f"{index}.dcm")
        for index, it in enumerate(
            [
                radiograph(),
                radiograph(seed=1, PatientSex="U"),
                radiograph(seed=2, ViewPosition="LL"),
                radiograph(radiograph().pixel_array * 0, 3),
            ]
        )
    )
    with Host(bundle.folder, tmp_path / "pacs") as host:
        assert host.start(with_plugin=False).send(old)
        assert not host.send(good, title="STRANGER")
        assert host.call("/instances", password="guess")[0] == 401
        host.stop()
        host.settings["Milpe"]["since"] = time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() + 1))
        time.sleep(1)
        host.start().health()
        strays = stray_packets() if is_isolated else 0
        assert host.send(good, side, blank, good)
        outcomes = [host.outcome(host.instance(it)) for it in (good, side, blank)]
        assert [(it["status"], it["reason"]) for it in outcomes] == [
            ("scored", "eligible"),
            ("skipped", "view"),
            ("failed", "unreadable"),
        ]
        wait_for(lambda: b"milpe_skipped 3" in host.call("/tools/metrics-prometheus")[1])  # with its own two results
        assert host.get("/statistics")["CountInstances"] == 6
        assert json.loads(pacs("status", host.folder, "--json").stdout)["failures"] == {
            host.instance(blank): "unreadable"
        }
        assert not is_isolated or stray_packets() == strays
        secrets = ["Secret", "MRN0", "1.2.826", host.instance(good)]
        assert host.stop() == 0
    logs = json.dumps(host.audit()) + (host.folder / "orthanc.log").read_text()
    assert [secret for secret in secrets if secret in logs] == []


def test_nothing_is_lost_or_doubled_by_kills_and_a_reset(bundle, tmp_path):
    with Host(bundle.folder, tmp_path / "pacs") as host:
        assert soak(host, tmp_path, images=60, kills=2) == 168


def test_a_file_that_hangs_or_kills_the_worker_is_quarantined_and_can_be_retried(bundle, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "if 'milpe_runtime.pacs.orthanc.worker' in sys.orig_argv:\n"
        "    from milpe_runtime.images import dicom\n"
        "    def parse(source, parse=dicom.parse):\n"
        f"        if isinstance(source, bytes) and os.path.exists({str(tmp_path / 'armed')!r}):\n"
        "            b'KILLS' in source and os.kill(os.getpid(), 9)\n"
        "            b'HANGS' in source and time.sleep(99)\n"
        "        return parse(source)\n"
        "    dicom.parse = parse\n"
    )
    (tmp_path / "armed").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    files = [saved(radiograph(StudyID=name), tmp_path / f"{name}.dcm") for name in ("KILLS", "HANGS", "FINE")]
    with Host(bundle.folder, tmp_path / "pacs", {"attempts": 2, "time_limit_s": 3}, archive=True) as host:
        assert host.start().send(*files)
        assert [host.outcome(host.instance(it))["reason"] for it in files] == ["quarantined"] * 2 + ["eligible"]
        assert host.health()["restarts"] == 4
        os.kill(host.health()["pid"], signal.SIGSTOP)
        wait_for(lambda: host.call("/milpe/health")[0] == 503)
        (tmp_path / "armed").unlink()
        assert "2 images" in pacs("retry", host.folder).stdout
        wait_for(lambda: host.is_idle(9))


def test_results_reach_a_destination_that_was_down(bundle, tmp_path):
    port = free_port()
    (received := tmp_path / "received").mkdir()
    with Host(bundle.folder, tmp_path / "pacs", forward_to=f"MAIN@127.0.0.1:{port}") as host:
        assert host.start().send(saved(radiograph(), tmp_path / "chest.dcm"))
        wait_for(lambda: any(job["State"] == "Failure" for job in host.get("/jobs?expand")))
        wait_for(lambda: host.health()["metrics"]["to_forward"] == 2)
        with subprocess.Popen([DCMTK / "storescp", "-od", received, str(port)]) as destination:
            try:
                wait_for(lambda: host.health()["metrics"]["to_forward"] == 0)
            finally:
                destination.kill()
    assert sorted(pydicom.dcmread(path).Modality for path in received.iterdir()) == ["OT", "SR"]


def test_a_worker_that_cannot_start_is_unhealthy_and_says_why(bundle, tmp_path):
    with Host(bundle.folder, tmp_path / "pacs", {"bundle": "gone"}) as host:
        host.start()
        wait_for(lambda: "gone: is no folder" in (host.folder / "orthanc.log").read_text())
        assert host.call("/milpe/health")[0] == 503
        assert host.send(saved(radiograph(), tmp_path / "chest.dcm"))
    assert pacs("init", bundle.folder, "-o", host.folder).exit_code == 2


def test_reading_the_changes_again_queues_only_what_was_stored_again(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.advance(2, [("a", 1), ("b", 2)])
    for name in "ab":
        ledger.finish(name, "scored", "eligible", [])
    ledger.advance(9, [("a", 1), ("b", 9)])
    assert (Ledger(tmp_path).cursor, ledger.count("pending"), ledger.next_image().instance) == (9, 1, "b")
