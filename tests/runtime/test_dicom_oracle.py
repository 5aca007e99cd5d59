"""One radiograph, stored in many ways, against DCMTK's codecs and rendering."""

import shutil
import struct
import subprocess
import tracemalloc

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from milpe_runtime import InputError, Predictor
from milpe_runtime.images.read import read_image
from milpe_runtime.pacs.results import to_bytes
from milpe_runtime.synthetic import synthetic_image
from radiographs import radiograph, saved

needs_dcmtk = pytest.mark.skipif(not shutil.which("dcmj2pnm"), reason="DCMTK is not installed")
GREY = synthetic_image(96, 64)[..., 0]
GREY[0, :2] = 0, 255


def at_depth(bits):
    return np.rint(GREY * ((2**bits - 1) / 255)).astype(np.uint16 if bits > 8 else np.uint8)


def full(bits):
    return {"bits": bits, "WindowCenter": 2 ** (bits - 1), "WindowWidth": 2**bits}


def encoded(syntax, stream):
    dataset = radiograph(at_depth(12), **full(12), PixelData=encapsulate([bytes(stream)]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return to_bytes(dataset)


def without(dataset, *keywords):
    for keyword in keywords:
        delattr(dataset, keyword)
    return dataset


def with_bits_at_the_top():
    dataset = radiograph(at_depth(12) << 4, **full(12) | {"bits": 16})
    dataset.BitsStored = 12
    return dataset


def bare(dataset, path):
    del dataset.file_meta
    pydicom.dcmwrite(path, dataset, implicit_vr=True, little_endian=True)
    return path


def converted(*command):
    def make(path):
        subprocess.run(
            [*command, saved(radiograph(at_depth(12), **full(12)), path.with_suffix(".in")), path], check=True
        )
        return path

    return pytest.param(make, marks=needs_dcmtk, id=" ".join(command))


TWINS = {
    **{f"{bits} bits": lambda _, bits=bits: radiograph(at_depth(bits), **full(bits)) for bits in (8, 10, 13, 16)},
    "11 bits, no window": lambda _: radiograph(at_depth(11), bits=11),
    "15 bits inverted, no window": lambda _: radiograph(32767 - at_depth(15), photometric="MONOCHROME1", bits=15),
    "signed, no window": lambda _: radiograph(at_depth(12).astype(np.int16) - 2048),
    "high bit 15": lambda _: with_bits_at_the_top(),
    "few tags": lambda _: without(radiograph(at_depth(12)), "SamplesPerPixel", "HighBit", "PixelRepresentation"),
    "no meta header": lambda path: bare(radiograph(at_depth(12)), path),
    "16-bit PNG": lambda _: cv2.imencode(".png", at_depth(12))[1].tobytes(),
    "JPEG 2000": lambda _: encoded(uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(at_depth(12), codecformat="j2k")),
    "HTJ2K": lambda _: encoded(uid.HTJ2KLossless, imagecodecs.htj2k_encode(at_depth(12), reversible=True)),
}
CONVERSIONS = ("dcmconv +tb", "dcmconv +td", "dcmconv +ti -F", "dcmcrle", "dcmcjpls", "dcmcjpeg +e1", "dcmcjpeg +el")


@pytest.fixture(scope="module")
def predictor(bundle):
    with Predictor(bundle) as predictor:
        yield predictor


@pytest.mark.parametrize(
    "make",
    [*(pytest.param(it, id=name) for name, it in TWINS.items()), *(converted(*it.split()) for it in CONVERSIONS)],
)
def test_lossless_twins_give_the_same_pixels_and_score(predictor, tmp_path, make):
    source = make(tmp_path / "image")
    assert np.array_equal(read_image(source), GREY)
    assert np.abs(read_image(source, intensity="equalise") - cv2.equalizeHist(GREY).astype(int)).max() <= 1
    assert predictor.predict(source).probabilities == predictor.predict(GREY).probabilities


def difference_from_dcmtk(path, tmp_path):
    header = pydicom.dcmread(path, force=True)
    voi = ["+Wl", "1"] if "VOILUTSequence" in header else ["+Wi", "1"]
    subprocess.run(["dcmj2pnm", *voi, path, tmp_path / "shown.pgm"], check=True)
    return np.abs(read_image(path) - cv2.imread(str(tmp_path / "shown.pgm"), cv2.IMREAD_GRAYSCALE).astype(int)).max()


@needs_dcmtk
@pytest.mark.parametrize("seed", range(12))
def test_random_windows_and_rescales_render_as_in_dcmtk(tmp_path, seed):
    random = np.random.default_rng(seed)
    slope, intercept = random.choice([1, 2, 0.5, -1]).item(), random.integers(-1000, 1000).item()
    pixels = at_depth(12).astype(np.int16) - 2048 if seed % 2 else at_depth(12)
    source = radiograph(
        pixels,
        photometric=random.choice(["MONOCHROME1", "MONOCHROME2"]).item(),
        SOPClassUID=uid.ComputedRadiographyImageStorage,
        RescaleSlope=slope,
        RescaleIntercept=intercept,
        WindowCenter=[round(pixels.mean() * slope + intercept), 7],
        WindowWidth=[random.integers(600, 4000).item(), 9],
        VOILUTFunction="SIGMOID" if seed % 3 == 0 else ...,
    )
    assert difference_from_dcmtk(saved(source, tmp_path / "image.dcm"), tmp_path) <= 1


@needs_dcmtk
@pytest.mark.parametrize(
    "name", ["CR-MONO1-10-chest", "RG2_JPLY_fixed", "CT_JPEGProcess1", "CT_JPEGProcess2_4", "dx_image_dog", "vlut_04"]
)
def test_real_files_render_as_in_dcmtk(real_data, tmp_path, name):
    assert difference_from_dcmtk(real_data / f"dicom/{name}.dcm", tmp_path) <= 1


def claiming_a_huge_size():
    stream = bytearray(imagecodecs.jpeg2k_encode(at_depth(12), codecformat="j2k"))
    struct.pack_into(">2I", stream, 8, 60000, 60000)
    return encoded(uid.JPEG2000Lossless, stream)


def inflating(monkeypatch):
    monkeypatch.setattr("milpe_runtime.images.dicom._MOST_INFLATED", 2**20)
    dataset = radiograph(np.zeros((6000, 6000), np.uint16))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return to_bytes(dataset)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: claiming_a_huge_size(), "disagree about the size"),
        (lambda _: encoded(uid.JPEGLSLossless, imagecodecs.jpegls_encode(at_depth(12))[:2000]), "cut short"),
        (lambda _: encoded(uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(GREY, lossless=True)[:900]), "cut short"),
        (inflating, "inflates to over"),
    ],
)
def test_a_stream_that_lies_is_refused_in_little_memory(monkeypatch, make, cause):
    source = make(monkeypatch)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_image(source)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
