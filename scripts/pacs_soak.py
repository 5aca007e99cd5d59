"""Measures the Orthanc plugin with real senders, on loopback. It needs Orthanc, its Python plugin and DCMTK.

python scripts/pacs_soak.py kills BUNDLE [IMAGES]      500 images, with the worker and Orthanc killed, and a reset
python scripts/pacs_soak.py latency BUNDLE [IMAGES]    stored to result, and what the senders lose
python scripts/pacs_soak.py memory BUNDLE [IMAGES]     the worker's memory over 5,000 images
"""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from milpe_runtime import Predictor
from milpe_runtime.bench.timing import wall_clock
from milpe_runtime.synthetic import synthetic_image
from orthanc_host import Host, own_network, soak, stray_packets, wait_for
from radiographs import radiograph, saved

# The same model scoring beside Orthanc, at the worker's priority: what sharing the cores costs by itself.
SAME_LOAD = """
import os, sys
from milpe_runtime import Predictor
os.nice(10)
predictor = Predictor(sys.argv[1])
print(flush=True)
while True:
    predictor.predict(sys.argv[2])
"""


def write(folder, count, pixels=None):
    return [saved(radiograph(pixels, index), folder / f"{index}.dcm") for index in range(count)]


def send_from_four(host, files):
    with ThreadPoolExecutor(4) as senders:
        assert all(senders.map(lambda start: host.send(*files[start::4]), range(4)))


def kills(bundle, folder, images=500):
    with Host(bundle, folder / "pacs") as host:
        stored = soak(host, folder, images, kills=5)
    print(f"{images} images gave exactly {stored - images} results; none lost or doubled, and sources unchanged")


def latency(bundle, folder, images=20):
    pixels = synthetic_image(2500, 2048)[..., 0].astype(np.uint16) * 16
    files, alone, inside = write(folder, 2 * images, pixels), [], []
    with Host(bundle, folder / "pacs") as host, Predictor(bundle) as predictor:
        host.start().health()
        for file in files[:images]:
            alone.append(wall_clock(lambda file=file: predictor.predict(file)))
            host.send(file)
            started = time.perf_counter()
            host.outcome(host.instance(file), pause=0.01)
            inside.append(time.perf_counter() - started)
            time.sleep(0.2)
    alone, inside = statistics.median(alone), statistics.median(inside)
    print(f"Predictor {alone:.3f} s, stored to result {inside:.3f} s: {inside / alone:.2f}x")

    seconds = {"idle": [], "the same load": [], "the plugin": []}
    for turn, (name, samples) in enumerate(list(seconds.items()) * 5):
        with Host(bundle, folder / f"pacs{turn}") as host:
            host.start(with_plugin=name == "the plugin")
            load = (
                subprocess.Popen([sys.executable, "-c", SAME_LOAD, bundle, files[0]], stdout=subprocess.PIPE)
                if "load" in name
                else None
            )
            if load:
                load.stdout.readline()
            elif name == "the plugin":
                host.health()
            samples.append(wall_clock(lambda host=host: send_from_four(host, files)))
            if load:
                load.kill()
    for name, samples in seconds.items():
        print(f"4 senders, {len(files)} images, beside {name}: {statistics.median(samples):.2f} s")


def memory(bundle, folder, images=5000):
    with Host(bundle, folder / "pacs") as host:
        host.start().health()
        strays = stray_packets()
        for sent in range(images // 10, images + 1, images // 10):
            send_from_four(host, write(folder, images // 10))
            wait_for(lambda sent=sent: host.is_idle(3 * sent), 600, pause=0.5)
            health = host.health()
            orthanc = Path(f"/proc/{host.process.pid}/statm").read_text().split()[1]
            sizes = f"worker {health['metrics']['memory_mb']:.0f} MB, Orthanc {int(orthanc) * 4096 / 1e6:.0f} MB"
            print(f"{sent:6,} images: {sizes}, {health['restarts']} restarts", flush=True)
        print(f"packets to anywhere but loopback's own servers: {stray_packets() - strays}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (kills, latency, memory)}
    if len(sys.argv) < 3 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with own_network() as is_isolated, tempfile.TemporaryDirectory() as scratch:
        print("In a network of its own." if is_isolated else "On the host's network, so stray packets may be others'.")
        parts[sys.argv[1]](sys.argv[2], Path(scratch), *map(int, sys.argv[3:]))
