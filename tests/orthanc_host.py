"""A real Orthanc with the plugin, on loopback, and the soak test that `scripts/pacs_soak.py` also runs."""

import base64
import ctypes
import http.client
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pydicom

from milpe_runtime.pacs.orthanc.config import init
from radiographs import radiograph, saved

ORTHANC = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")
DCMTK = (found := shutil.which("dcmdump")) and Path(found).parent  # pynetdicom installs tools of the same names
_NEW_NETWORK = 0x40000000


@contextmanager
def own_network():
    """Where that is allowed, move this thread and all that it starts into a network that has only loopback."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as previous:
        is_isolated = bool(shutil.which("ip")) and libc.unshare(_NEW_NETWORK) == 0
        try:
            if is_isolated:
                subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield is_isolated
        finally:
            if is_isolated:
                libc.setns(previous.fileno(), _NEW_NETWORK)


def stray_packets():
    """In this thread's network: those with no route out, and datagrams (DNS lookups) that nothing took."""
    lines = [line.split() for line in Path("/proc/thread-self/net/snmp").read_text().splitlines()]
    counters = {
        names[0] + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    return int(counters["Ip:OutNoRoutes"]) + int(counters["Udp:NoPorts"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            if found := condition():
                return found
        time.sleep(pause)
    raise TimeoutError


class Host:
    def __init__(self, bundle, folder, section=None, **options):
        self.folder, self.process = folder, None
        self.file = init(bundle, folder, dicom_port=free_port(), http_port=free_port(), **options)
        self.settings = json.loads(self.file.read_text())
        self.settings["Milpe"] |= {"retry_s": 0.05} | (section or {})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, with_plugin=True):
        self.file.write_text(json.dumps(self.settings | ({} if with_plugin else {"Plugins": []})))
        with (self.folder / "orthanc.log").open("a") as log:
            self.process = subprocess.Popen([ORTHANC, self.file], stderr=log, env=os.environ | {"TZ": "XXX+11"})
        wait_for(lambda: self.call("/system")[0] == 200)
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            try:
                return self.process.wait(30)
            finally:
                self.process.kill()
        return None

    def call(self, uri, method="GET", body=None, password=None):
        login = base64.b64encode(f"admin:{password or self.settings['RegisteredUsers']['admin']}".encode()).decode()
        connection = http.client.HTTPConnection("127.0.0.1", self.settings["HttpPort"], timeout=30)
        try:
            connection.request(method, uri, body, {"Authorization": f"Basic {login}"})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def get(self, uri):
        status, body = self.call(uri)
        return json.loads(body) if status == 200 else None

    def health(self):
        return wait_for(lambda: self.get("/milpe/health"))

    def send(self, *files, title="STORESCU"):
        """Whether all were acknowledged."""
        command = [DCMTK / "storescu", "-v", "-aet", title, "127.0.0.1", str(self.settings["DicomPort"]), *files]
        log = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | {"TCP_NODELAY": "1"}
        ).stdout
        return len(re.findall(rb"Store Response.*Success", log)) == len(files)

    def instance(self, file):
        return json.loads(self.call("/tools/lookup", "POST", pydicom.dcmread(file).SOPInstanceUID)[1])[0]["ID"]

    def outcome(self, instance, **waiting):
        return wait_for(lambda: self.get(f"/instances/{instance}/metadata/3927"), **waiting)

    def is_idle(self, instances):
        metrics = (self.get("/milpe/health") or {}).get("metrics", {})
        return metrics.get("pending") == 0 and self.get("/statistics")["CountInstances"] >= instances

    def audit(self):
        return list(map(json.loads, (self.folder / "state/audit.jsonl").read_text().splitlines()))


def soak(host, folder, images, kills, pixels=lambda index: None):
    """Four senders, while the worker and Orthanc are each killed `kills` times, and Orthanc is reset once."""
    views = ["LL" if index % 10 == 9 else "PA" for index in range(images)]
    files = [
        saved(radiograph(pixels(it), it, ViewPosition=view), folder / f"{it}.dcm") for it, view in enumerate(views)
    ]
    expected = images + 2 * views.count("PA")
    faults = ["worker", "orthanc"] * kills + ["reset"]
    chance = random.Random(0)
    chance.shuffle(faults)
    host.start()
    with ThreadPoolExecutor(4) as senders:
        sending = []
        for turn, fault in enumerate(faults):
            worker, share = host.health()["pid"], files[turn :: len(faults)]
            # As a modality would, a sender repeats what was cut off.
            sending += [
                senders.submit(wait_for, lambda own=own: host.send(*own), 60 + images)
                for it in range(4)
                if (own := share[it::4])
            ]
            time.sleep(chance.uniform(0.1, 0.4) * len(share) ** 0.5)
            if fault == "worker":
                os.kill(worker, signal.SIGKILL)
            elif fault == "orthanc":
                host.stop(signal.SIGKILL)
                host.start()
            else:
                host.call("/tools/reset", "POST", "")
            wait_for(lambda worker=worker: host.health()["pid"] != worker)
        assert all(future.result() for future in sending)
    wait_for(lambda: host.is_idle(expected), 60 + images, pause=0.5)

    assert host.get("/statistics")["CountInstances"] == expected
    for file, view in zip(files, views, strict=True):
        instance = host.instance(file)
        kinds = Counter(
            it["MainDicomTags"]["Modality"]
            for it in host.get(f"/studies/{host.get(f'/instances/{instance}/study')['ID']}/series")
            for _ in it["Instances"]
        )
        assert kinds == ({"DX": 1, "SR": 1, "OT": 1} if view == "PA" else {"DX": 1})
        assert host.outcome(instance)["status"] == ("scored" if view == "PA" else "skipped")
        assert pydicom.dcmread(
            pydicom.filebase.DicomBytesIO(host.call(f"/instances/{instance}/file")[1])
        ) == pydicom.dcmread(file)
    return expected
