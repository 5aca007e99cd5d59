"""Bags of ready features: one `(instances, width)` matrix to a file."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from milpe_runtime.arrays import Floats
from milpe_runtime.errors import InputError, naming
from milpe_runtime.images.read import source_name

FEATURE_SUFFIXES = (".npy", ".npz", ".h5", ".pt")
MAX_INSTANCES = 500_000


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def read_features(source: object, width: int | None = None) -> Floats:
    """Read and check a bag given as a path or an array. Nothing is unpickled."""
    with naming(source_name(source)):
        bag = _load(Path(source)) if isinstance(source, str | os.PathLike) else source
        if not isinstance(bag, np.ndarray) or bag.dtype.kind not in "uif":
            raise InputError("expected a matrix of numbers, as an array or in a feature file")
        if bag.ndim != 2 or not bag.size:
            raise InputError(f"features must be (instances, width) and not empty, not {bag.shape}")
        if len(bag) > MAX_INSTANCES:
            raise InputError(f"{len(bag):,} instances is over the limit of {MAX_INSTANCES:,}")
        if width not in (None, bag.shape[1]):
            raise InputError(f"the features are {bag.shape[1]} wide, but the model takes {width}")
        features = np.ascontiguousarray(bag, np.float32)
        if not np.isfinite(features).all():
            raise InputError("the features hold NaN or infinite values")
        return features


def _load(path: Path) -> Any:
    if not is_feature_file(path):
        raise InputError(f"this model takes ready features ({', '.join(FEATURE_SUFFIXES)}), not images")
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix == ".h5":
                import h5py

                with h5py.File(file) as arrays:
                    return _features_among(arrays)[()]
            if suffix == ".pt":
                import torch

                return _features_among(torch.load(file, "cpu", weights_only=True)).detach().float().numpy()
            return _features_among(np.load(file, allow_pickle=False))
        except InputError:
            raise
        except ImportError as error:
            raise InputError(f"reading {suffix} files needs a package: pip install {error.name}") from None
        except Exception:  # each library has its own errors for a bad file
            raise InputError(f"not a {suffix} file of plain numbers, or a damaged one") from None


def _features_among(content: Any) -> Any:
    if not hasattr(content, "keys"):
        return content
    names = list(content.keys())
    if "features" not in names and len(names) != 1:
        raise InputError(f"holds {len(names)} arrays and none is named 'features'")
    return content["features" if "features" in names else names[0]]
