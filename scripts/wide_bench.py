"""Times prediction through each interface, on small and large inputs.

python scripts/wide_bench.py BUNDLE IMAGE_FOLDER [FILES]
"""

import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom

from milpe.reports.table import Table, milliseconds
from milpe_runtime import Predictor
from milpe_runtime.bench.host import process_memory_mb
from milpe_runtime.bench.timing import time_interleaved, wall_clock
from milpe_runtime.inputs import find_inputs


def write_large_files(image, folder):
    """Enlarged, with a detector's noise so that they do not compress too well."""

    def enlarged(side, bits):
        pixels = cv2.resize(image.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
        pixels += np.random.default_rng(0).normal(0, 0.7, pixels.shape)
        return (pixels.clip(0, 255) * 2 ** (bits - 8)).astype(np.uint16)

    cv2.imwrite(png := folder / "large.png", enlarged(4000, 16))
    dataset, pixels = pydicom.Dataset(), enlarged(2500, 12)
    dataset.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.PixelData = pydicom.encaps.encapsulate([imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")])
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    dataset.save_as(dicom := folder / "large.dcm", enforce_file_format=True)
    return {"4,000 x 4,000 16-bit PNG": png, "2,500 x 2,500 lossless JPEG 2000 DICOM": dicom}


def main(bundle, images, count=1000):
    files = list(islice(cycle(find_inputs([images])), int(count)))
    command = [sys.executable, "-m", "milpe", "-q", "predict", bundle, "-o"]
    with tempfile.TemporaryDirectory() as scratch, Predictor(bundle) as predictor, ThreadPoolExecutor(8) as pool:
        folder = Path(scratch)
        large = write_large_files(cv2.imread(files[0], cv2.IMREAD_GRAYSCALE), folder)
        jobs = {
            ("predict, one file", 1): partial(predictor.predict, files[0]),
            ("predict, with a heat map", 1): partial(predictor.predict, files[0], heatmap=True),
            **{(f"predict, {name}", 1): partial(predictor.predict, path) for name, path in large.items()},
            ("predict from 8 threads", 8): lambda: list(pool.map(predictor.predict, files[:8])),
            ("milpe predict, one file", 1): partial(subprocess.run, [*command, folder / "1.csv", files[0]], check=True),
        }
        seconds = {key: statistics.median(it) for key, it in time_interleaved(jobs, rounds=3).items()}
        memory = []
        seconds[f"predict_many, {len(files):,} files", len(files)] = wall_clock(
            lambda: memory.extend(process_memory_mb("VmRSS") for _ in predictor.predict_many(files))
        )
    print(Table(["call", "ms per image"], [[name, milliseconds(1000 * it / n)] for (name, n), it in seconds.items()]))
    print(f"Resident, after a tenth of the files and at the end: {memory[len(files) // 10]:.0f}, {memory[-1]:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
