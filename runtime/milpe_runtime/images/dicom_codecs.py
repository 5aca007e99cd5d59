"""A pydicom decoder plugin on imagecodecs, which covers the whole JPEG family with no GPL code."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from milpe_runtime.concurrency import usable_cores

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_END_OF_IMAGE = b"\xff\xd9"

# Naming the plugin keeps the pixels the same whichever other decoders are installed.
PLUGINS = {uid.RLELossless: "pydicom", **dict.fromkeys(_JPEG + _JPEG_LS + _JPEG_2000, "milpe")}


def is_available(syntax: str) -> bool:
    return PLUGINS.get(uid.UID(syntax)) == "milpe"


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytearray:
    if _END_OF_IMAGE not in frame[-16:]:  # libjpeg would fill the missing part with grey
        raise ValueError("the compressed stream is cut short")
    image: Any
    if runner.transfer_syntax in _JPEG_2000:
        image = imagecodecs.jpeg2k_decode(frame, numthreads=usable_cores())
    elif runner.transfer_syntax in _JPEG_LS:
        image = imagecodecs.jpegls_decode(frame)
    elif runner.samples_per_pixel == 3:  # pydicom converts the colours, as the header says
        image = imagecodecs.jpeg8_decode(frame, colorspace="RGB", outcolorspace="RGB")
    else:
        image = imagecodecs.jpeg8_decode(frame)
    if image.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the compressed stream and the header disagree about the size")
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * image.itemsize)
    return bytearray(image)


for _syntax in filter(is_available, PLUGINS):
    get_decoder(_syntax).add_plugin("milpe", (__name__, "decode_frame"))
