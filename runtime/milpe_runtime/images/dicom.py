"""DICOM files and datasets to display pixels."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pydicom
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian

from milpe_runtime.arrays import Pixels
from milpe_runtime.errors import InputError
from milpe_runtime.images import dicom_codecs, dicom_greyscale, raster
from milpe_runtime.images.levels import MAX_PIXELS, require_size

_UNKNOWN = "not a PNG, JPEG or DICOM image"
_MOST_INFLATED = 3 * MAX_PIXELS


def render(source: object, stretch: bool) -> Pixels:
    """The image as a viewer shows it, or with `stretch` its stored values from darkest to brightest."""
    dataset = parse(source)
    with _without_patient_data():
        stored = _stored_values(dataset)
        if stored.ndim == 3:
            return raster.to_8_bits(stored, stretch)
        return dicom_greyscale.to_display(stored, dataset, stretch)


def parse(source: object) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, bytes):
        raise InputError("expected a path, bytes, a pydicom Dataset or a NumPy array")
    if not recognises(source):
        raise InputError(_UNKNOWN)
    with _without_patient_data():
        _require_inflatable(source)
        return pydicom.dcmread(io.BytesIO(source), force=True)


def recognises(data: bytes) -> bool:
    # A file without a preamble starts with a tag of group 0002 or 0008.
    return data[128:132] == b"DICM" or data[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08")


@contextmanager
def _without_patient_data() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # pydicom raises many types, and its messages can quote patient data
        raise InputError(f"the DICOM data is damaged or cut short ({type(error).__name__})") from None


def _require_inflatable(data: bytes) -> None:
    """pydicom inflates a deflated file whole, however large it turns out."""
    file = io.BytesIO(data)
    read_preamble(file, force=True)
    meta = read_dataset(file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (chunk := file.read(2**14)):
            if (size := size + len(inflater.decompress(chunk))) > _MOST_INFLATED:
                raise InputError(f"it inflates to over the limit of {_MOST_INFLATED:,} bytes")


def _stored_values(dataset: Dataset) -> NDArray[Any]:
    if not dataset.get("PixelData"):
        raise InputError("the DICOM object has no pixel data; it is not an image, or is cut short")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise InputError(f"the DICOM object has {frames} frames; only single images are scored")
    require_size(dataset.Rows, dataset.Columns)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        raise InputError("palette colour DICOM is not supported")
    if dataset.BitsAllocated not in (8, 16):
        raise InputError(f"DICOM pixels must take 8 or 16 bits, not {dataset.BitsAllocated}")
    syntax = _transfer_syntax(dataset)
    if syntax not in pydicom.uid.UncompressedTransferSyntaxes and syntax not in dicom_codecs.PLUGINS:
        raise InputError(f"the transfer syntax {syntax.name} is not supported")
    options = as_pixel_options(dataset, transfer_syntax_uid=syntax, pixel_keyword="PixelData")
    options = {"samples_per_pixel": 1, "pixel_representation": 0, "bits_stored": dataset.BitsAllocated} | options
    options["pixel_vr"] = dataset["PixelData"].VR
    plugin = dicom_codecs.PLUGINS.get(syntax, "")
    if plugin == "milpe":
        dicom_codecs.require_whole(dataset.PixelData, dataset.Rows, dataset.Columns)
    # Old writers put the stored bits at the top of each word. pydicom takes them to be at the bottom.
    spare_bits = 0 if plugin == "milpe" else max((dataset.get("HighBit") or 0) + 1 - options["bits_stored"], 0)
    options["bits_stored"] = min(options["bits_stored"] + spare_bits, dataset.BitsAllocated)
    stored, _ = get_decoder(syntax).as_array(dataset.PixelData, index=0, decoding_plugin=plugin, **options)
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    return stored >> spare_bits if spare_bits else stored


def _transfer_syntax(dataset: Dataset) -> UID:
    declared = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    _, little_endian = dataset.original_encoding
    return UID(declared or (ExplicitVRBigEndian if little_endian is False else ImplicitVRLittleEndian))
