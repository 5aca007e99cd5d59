"""DICOM files and datasets to display pixels."""

import io
from typing import Any

import pydicom
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import UID, ExplicitVRBigEndian, ImplicitVRLittleEndian

from milpe_runtime.arrays import Pixels
from milpe_runtime.errors import InputError
from milpe_runtime.images import dicom_codecs, dicom_greyscale, raster
from milpe_runtime.images.levels import require_size

_UNKNOWN = "not a PNG, JPEG or DICOM image"


def render(source: object, stretch: bool) -> Pixels:
    """The image as a viewer shows it, or with `stretch` its stored values from darkest to brightest."""
    try:
        dataset = _parse(source)
        stored = _stored_values(dataset)
        if stored.ndim == 3:
            return raster.to_8_bits(stored, stretch)
        return dicom_greyscale.to_display(stored, dataset, stretch)
    except InputError:
        raise
    except Exception as error:  # pydicom raises many types, and its messages can quote patient data
        raise InputError(f"the DICOM data is damaged or cut short ({type(error).__name__})") from None


def _parse(source: object) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, bytes):
        raise InputError("expected a path, bytes, a pydicom Dataset or a NumPy array")
    # A file without a preamble starts with a tag of group 0002 or 0008.
    if source[128:132] != b"DICM" and source[:2] not in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
        raise InputError(_UNKNOWN)
    return pydicom.dcmread(io.BytesIO(source), force=True)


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
    options["pixel_vr"] = dataset["PixelData"].VR
    plugin = dicom_codecs.PLUGINS.get(syntax, "")
    stored, _ = get_decoder(syntax).as_array(dataset.PixelData, index=0, decoding_plugin=plugin, **options)
    return stored.astype(stored.dtype.newbyteorder("="), copy=False)


def _transfer_syntax(dataset: Dataset) -> UID:
    declared = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    _, little_endian = dataset.original_encoding
    return UID(declared or (ExplicitVRBigEndian if little_endian is False else ImplicitVRLittleEndian))
