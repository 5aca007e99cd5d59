"""Images in, results out: runs a milpe bundle without PyTorch."""

import os
from typing import TYPE_CHECKING

from milpe_runtime.errors import BundleError, EngineError, InputError, MilpeError
from milpe_runtime.lazy import lazy_names

if TYPE_CHECKING:
    from milpe_runtime.bundle import Bundle
    from milpe_runtime.diagnosis import doctor
    from milpe_runtime.images.recipe import Recipe
    from milpe_runtime.predictor import Prediction, Predictor
    from milpe_runtime.results import predict_files

__version__ = "0.1.0"
__all__ = [
    "Bundle",
    "BundleError",
    "EngineError",
    "InputError",
    "MilpeError",
    "Prediction",
    "Predictor",
    "Recipe",
    "doctor",
    "predict_files",
]
__getattr__ = lazy_names(
    __name__,
    Bundle="bundle",
    Prediction="predictor",
    Predictor="predictor",
    Recipe="images.recipe",
    doctor="diagnosis",
    predict_files="results",
)

# These libraries report usage over the network unless told otherwise before their first import.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")
