import io

import numpy as np
import pytest

from milpe_runtime import InputError
from milpe_runtime.images.read import read_image
from milpe_runtime.synthetic import synthetic_image

pydicom = pytest.importorskip("pydicom")

GREY = synthetic_image(48, 40)[..., 0]
TWELVE_BITS = GREY.astype(np.uint16) * 16
FULL_WINDOW = {"WindowCenter": 2040.5, "WindowWidth": 4081}


def dataset(pixels, photometric="MONOCHROME2", bits=12, **tags):
    result = pydicom.Dataset()
    result.SOPClassUID, result.PatientName = pydicom.uid.ComputedRadiographyImageStorage, "Secret^Name"
    result.set_pixel_data(pixels, photometric, bits)
    result.update(tags)
    return result


def lut(first, values, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [item]


def saved(source):
    source.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


TWINS = {
    "window": dataset(TWELVE_BITS, **FULL_WINDOW),
    "no window": dataset(TWELVE_BITS),
    "empty window": dataset(TWELVE_BITS, WindowCenter=None, WindowWidth=None),
    "first of two windows": dataset(TWELVE_BITS, WindowCenter=[2040.5, 100], WindowWidth=[4081, 50]),
    "MONOCHROME1": dataset(4080 - TWELVE_BITS, "MONOCHROME1", **FULL_WINDOW),
    "signed": dataset(TWELVE_BITS.astype(np.int16) - 2048, RescaleSlope=1, RescaleIntercept=2048, **FULL_WINDOW),
    "negative slope": dataset(4080 - TWELVE_BITS, RescaleSlope=-1, RescaleIntercept=4080, **FULL_WINDOW),
    "VOI LUT": dataset(TWELVE_BITS, VOILUTSequence=lut(0, np.arange(4096) // 16, 8)),
    "Modality LUT": dataset(GREY, bits=8, ModalityLUTSequence=lut(0, np.arange(256) * 16, 16), **FULL_WINDOW),
    "RGB": dataset(np.dstack([GREY] * 3), "RGB", 8),
}


@pytest.mark.parametrize("name", TWINS)
def test_however_it_is_stored_it_shows_the_same(name):
    for source in (TWINS[name], saved(TWINS[name])):
        assert np.abs(read_image(source) - GREY.astype(int)).max() <= 1


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_a_narrow_window_matches_pydicom(function):
    source = dataset(TWELVE_BITS, WindowCenter=2100, WindowWidth=700, VOILUTFunction=function)
    assert np.abs(read_image(source) - pydicom.pixels.apply_windowing(TWELVE_BITS, source) / 4095 * 255).max() <= 0.51


def test_padding_is_black_and_does_not_set_the_range():
    pixels = 4095 - TWELVE_BITS
    pixels[:4] = 65535
    source = dataset(pixels, "MONOCHROME1", 16)
    source.add_new("PixelPaddingValue", "US", 65535)
    image = read_image(source)
    assert not image[:4].any()
    assert np.abs(image[4:] - GREY[4:].astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(TWINS["window"])[:-500], "cut short"),
        (saved(TWINS["window"])[:400], "cut short"),
        (saved(dataset(np.stack([TWELVE_BITS] * 2))), "2 frames"),
        (saved(dataset(TWELVE_BITS * 0)), "blank"),
        (saved(dataset(TWELVE_BITS, Rows=60000, Columns=60000)), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause_and_not_the_patient(content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_image(content)
    assert "Secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "syntax",
    [
        "BigEndianExplicit",
        "DeflatedExplicitVRLittleEndian",
        "JPEG2000LosslessOnly",
        "JPEGLSLossless",
        "JPEGProcess14SV1",
        "RLELossless",
    ],
)
def test_lossless_encodings_of_a_real_slice_agree(real_data, syntax):
    expected = read_image(real_data / "dicom/CT_LittleEndianImplicit.dcm")
    assert np.array_equal(read_image(real_data / f"dicom/CT_{syntax}.dcm"), expected)


def test_every_real_single_frame_file_is_read(real_data):
    for path in (real_data / "dicom").glob("*.dcm"):
        header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
        if (header.get("NumberOfFrames") or 1) == 1:
            assert read_image(path).shape == (header.Rows, header.Columns)


@pytest.mark.parametrize("name", ["RG1_J2KI", "RG1_JLSN", "CR-MONO1-10-chest"])
def test_a_real_monochrome1_chest_has_a_bright_spine_and_dark_lungs(real_data, name):
    image = read_image(real_data / f"dicom/{name}.dcm")
    band = image[len(image) * 3 // 10 : len(image) * 5 // 10]
    columns = [part.mean() for part in np.array_split(band, 9, axis=1)]
    assert columns[4] > max(columns[2], columns[6]) + 20
