"""Measures `--ray` on a local cluster of two one-core nodes.

python scripts/cluster_bench.py overhead BUNDLE IMAGE_FOLDER [FILES]     time for each image, beside one process
python scripts/cluster_bench.py driver [ROWS]                            the driver's memory for a long manifest
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from milpe import ClusterPredictor
from milpe_runtime import Predictor
from milpe_runtime.inputs import find_inputs
from milpe_runtime.synthetic import synthetic_image
from orthanc_host import own_network


def overhead(address, folder, bundle, images, count=96):
    """Start-up is timed apart, as the first result of each."""
    files = find_inputs([images])[: int(count)]
    for name, open_predictor in (("one process", Predictor), ("Ray", lambda it: ClusterPredictor(address, it))):
        started = time.perf_counter()
        times = [time.perf_counter() for _ in open_predictor(bundle).predict_many(files)]
        each = (times[-1] - times[15]) / (len(files) - 16)  # by the sixteenth, both workers have ended a call
        print(f"{name}: {1000 * each:.0f} ms an image, and {times[-1] - started - each * len(files):.1f} s to start")


def driver(address, folder, rows=400_000):
    """It is stopped once extraction is under way: by then it holds all that it ever will."""
    png = cv2.imencode(".png", synthetic_image(8, 8))[1].tobytes()
    for count in (1000, int(rows)):
        (own := folder / str(count)).mkdir()
        for index in range(count):
            (own / f"{index:08}-a-name-as-long-as-one-in-mimic-cxr-jpg.png").write_bytes(png + str(index).encode())
        names = (f"{path.name},{path.name[:7]},1\n" for path in own.glob("*.png"))
        (own / "labels.csv").write_text("path,patient,label\n" + "".join(names))
        options = f"--extractor test_resnet --weights random --grid 1x1 --patch 32 --ray {address}"
        command = [sys.executable, "-m", "milpe", "-q", "extract", own / "labels.csv", *options.split()]
        with subprocess.Popen(command, env=os.environ | {"MILPE_CACHE": str(own / "cache")}) as process:
            while process.poll() is None and not any(own.glob("cache/features/*/*/*.npy")):
                time.sleep(0.2)
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
            process.terminate()
        print(f"{count:,} rows: the driver peaks at {int(peak) * 1024 / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, driver)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**28}
    with own_network(), tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False}, connect=True)
        cluster.add_node(**node)
        try:
            parts[sys.argv[1]](cluster.address, Path(scratch), *sys.argv[2:])
        finally:
            sys.modules["ray"].shutdown()
            cluster.shutdown()
