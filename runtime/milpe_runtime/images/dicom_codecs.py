"""A pydicom decoder plugin on imagecodecs, which covers the whole JPEG family with no GPL code."""

import struct
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from milpe_runtime.concurrency import usable_cores
from milpe_runtime.errors import InputError

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_END_OF_IMAGE = b"\xff\xd9"

# Naming the plugin keeps the pixels the same whichever other decoders are installed.
PLUGINS = {uid.RLELossless: "pydicom", **dict.fromkeys(_JPEG + _JPEG_LS + _JPEG_2000, "milpe")}


def is_available(syntax: str) -> bool:
    return PLUGINS.get(uid.UID(syntax)) == "milpe"


def require_whole(pixel_data: bytes, rows: int, columns: int) -> None:
    """libjpeg would fill a missing part with grey, and each decoder allocates whatever size its stream claims."""
    frame = get_frame(pixel_data, 0, number_of_frames=1)
    if _END_OF_IMAGE not in frame[-16:]:
        raise InputError("the compressed stream is cut short")
    if _size_in_stream(frame) != (rows, columns):
        raise InputError("the compressed stream and the header disagree about the size")


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytearray:
    image: Any
    if runner.transfer_syntax in _JPEG_2000:
        image = imagecodecs.jpeg2k_decode(frame, numthreads=usable_cores())
    elif runner.transfer_syntax in _JPEG_LS:
        image = imagecodecs.jpegls_decode(frame)
    elif runner.samples_per_pixel == 3:  # pydicom converts the colours, as the header says
        image = imagecodecs.jpeg8_decode(frame, colorspace="RGB", outcolorspace="RGB")
    else:
        image = imagecodecs.jpeg8_decode(frame)
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * image.itemsize)
    return bytearray(image)


def _size_in_stream(frame: bytes) -> tuple[int, ...] | None:
    """Rows and columns, from a JPEG 2000 SIZ segment or a JPEG start of frame."""
    if not frame.startswith(b"\xff\xd8"):
        right, bottom, left, top = struct.unpack_from(">4I", frame, frame.index(b"\xff\x4f\xff\x51") + 8)
        return bottom - top, right - left
    at = 2
    while frame[at] == 0xFF:
        if frame[at + 1] in _START_OF_FRAME:
            return struct.unpack_from(">2H", frame, at + 5)
        at += 1 if frame[at + 1] == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return None


for _syntax in filter(is_available, PLUGINS):
    get_decoder(_syntax).add_plugin("milpe", (__name__, "decode_frame"))
