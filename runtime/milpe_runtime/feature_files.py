"""Bags of ready features: one `(instances, width)` matrix to a file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from milpe_runtime.arrays import Floats
from milpe_runtime.errors import InputError, naming
from milpe_runtime.images.read import source_name

FEATURE_SUFFIXES = (".npy", ".npz", ".h5", ".pt")
MAX_INSTANCES = 500_000
_COORDINATES = "coords"  # as CLAM and TRIDENT name them


@dataclass(frozen=True)
class BagFormat:
    """What a model asks of its bags."""

    usual_size: int | None = None
    """Set where ready features came in bags of one size. Other sizes still run, a little slower."""
    largest: int = MAX_INSTANCES
    has_coordinates: bool = False
    """Whether each instance's features end in its x and y."""


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def holds_coordinates(path: Path) -> bool:
    with naming(path):
        return _load(path)[1] is not None


def read_features(source: object, width: int | None = None, bags: BagFormat = BagFormat()) -> Floats:
    """Read and check a bag given as a path or an array. Nothing is unpickled. `width` counts any coordinates."""
    with naming(source_name(source)):
        file = Path(source) if isinstance(source, str | os.PathLike) else None
        bag, coordinates = _load(file) if file else (source, None)
        if not isinstance(bag, np.ndarray) or bag.dtype.kind not in "uif":
            raise InputError("expected a matrix of numbers, as an array or in a feature file")
        if bag.ndim != 2 or not bag.size:
            raise InputError(f"features must be (instances, width) and not empty, not {bag.shape}")
        if len(bag) > bags.largest:
            raise InputError(f"{len(bag):,} instances is over this model's limit of {bags.largest:,}")
        if bags.has_coordinates and file:
            if coordinates is None or coordinates.shape != (len(bag), 2) or coordinates.dtype.kind not in "uif":
                raise InputError(f"this model needs each instance's x and y, in an array named {_COORDINATES!r}")
            bag = np.concatenate([bag, coordinates], 1, dtype=np.float32)
        if width not in (None, bag.shape[1]):
            counted = ", counting x and y" if bags.has_coordinates else ""
            raise InputError(f"the features are {bag.shape[1]} wide, but the model takes {width}{counted}")
        features = np.ascontiguousarray(bag, np.float32)
        if not np.isfinite(features).all():
            raise InputError("the features hold NaN or infinite values")
        return features


def _load(path: Path) -> tuple[Any, Any]:
    """The features, and the coordinates if there are any."""
    if not is_feature_file(path):
        raise InputError(f"this model takes ready features ({', '.join(FEATURE_SUFFIXES)}), not images")
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix == ".h5":
                import h5py

                with h5py.File(file) as arrays:
                    return _pick(arrays, lambda dataset: dataset[()])
            if suffix == ".pt":
                import torch

                return _pick(torch.load(file, "cpu", weights_only=True), lambda it: it.detach().float().numpy())
            return _pick(np.load(file, allow_pickle=False), np.asarray)
        except InputError:
            raise
        except ImportError as error:
            raise InputError(f"reading {suffix} files needs a package: pip install {error.name}") from None
        except Exception:  # each library has its own errors for a bad file
            raise InputError(f"not a {suffix} file of plain numbers, or a damaged one") from None


def _pick(content: Any, to_array: Callable[[Any], Any]) -> tuple[Any, Any]:
    if not hasattr(content, "keys"):
        return to_array(content), None
    names = [name for name in content if name != _COORDINATES]
    if "features" not in names and len(names) != 1:
        raise InputError(f"holds {len(names)} arrays and none is named 'features'")
    features = to_array(content["features" if "features" in names else names[0]])
    return features, to_array(content[_COORDINATES]) if _COORDINATES in content else None
