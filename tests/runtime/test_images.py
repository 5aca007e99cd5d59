import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from milpe_runtime import InputError, MilpeError, Recipe
from milpe_runtime.images.heatmap import draw_heatmap
from milpe_runtime.images.read import read_image
from milpe_runtime.synthetic import synthetic_image

GREY = synthetic_image(60, 40)[..., 0]


def encode(image, suffix=".png"):
    return cv2.imencode(suffix, image)[1].tobytes()


def widened(bits):
    return np.rint(GREY * ((2**bits - 1) / 255)).astype(np.uint16)


@pytest.mark.parametrize(
    "twin",
    [
        GREY,
        widened(16),
        widened(12),
        widened(10),
        np.dstack([GREY] * 3),
        np.dstack([widened(12)] * 3 + [GREY * 0 + 255]),
    ],
    ids=["8", "16", "12-in-16", "10-in-16", "rgb", "rgba-12"],
)
def test_every_depth_and_layout_gives_the_same_pixels(twin):
    assert np.array_equal(read_image(encode(twin)), GREY)
    assert np.array_equal(read_image(twin), GREY)


def test_colour_is_rgb_as_pillow_reads_it():
    data = encode(synthetic_image(20, 30, channels=3))
    assert np.array_equal(read_image(data, channels=3), np.array(Image.open(io.BytesIO(data))))


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(file := io.BytesIO(), "JPEG", exif=exif, quality=100)
    assert np.abs(read_image(file.getvalue()) - np.rot90(GREY, -1).astype(int)).max() <= 2


def test_equalising_removes_a_change_of_contrast():
    dim = GREY.astype(np.uint16) * 3 + 500
    assert np.array_equal(read_image(dim, intensity="equalise"), read_image(GREY, intensity="equalise"))


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + encode(GREY)[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"path,label\n" * 40, "not a PNG, JPEG or DICOM"),
        (encode(GREY)[:300], "PNG data is damaged"),
        (encode(GREY, ".jpg")[:-200], "JPEG data is damaged"),
        (encode(GREY * 0), "blank"),
        (huge_png(), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, cause):
    (path := tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.png: .*{cause}"):
        read_image(path)


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((0, 4)), np.ones((3, 9, 9)), np.full((4, 4), np.nan)])
def test_an_array_that_is_no_image_is_refused(array):
    with pytest.raises(InputError, match="<ndarray>"):
        read_image(array)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(2, 9), st.sampled_from([1, 3]))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_patches_are_cut_row_by_row(rows, columns, side, channels):
    image = np.random.default_rng(0).integers(256, size=(rows * side, columns * side, channels), dtype=np.uint8)
    for index, patch in enumerate(Recipe(rows, columns, side, channels).patches(image)):
        top, left = (side * place for place in divmod(index, columns))
        assert np.array_equal(patch.transpose(1, 2, 0), image[top : top + side, left : left + side])


def test_shrinking_far_keeps_thin_lines():
    image = np.zeros((64, 64), np.uint8)
    image[::8] = 255
    assert Recipe(1, 1, 8).patches(image).mean() == pytest.approx(image.mean(), abs=1)


def test_an_absurd_recipe_is_refused():
    with pytest.raises(MilpeError, match="over the limit"):
        Recipe(600, 400, 512)


def test_the_heat_map_tints_the_attended_patch_alone():
    picture = draw_heatmap(GREY, np.array([[0, 0], [0, 0], [0, 1]], np.float32), {"finding": 0.9})
    tinted = np.ptp(picture[:768], axis=2) > 0
    assert tinted[512:, 256:].all()
    assert tinted.sum() == 256 * 256
