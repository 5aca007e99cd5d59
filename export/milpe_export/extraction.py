"""A frozen extractor on the fastest engine this host has, for computing training features."""

import hashlib
import json
import logging
from contextlib import closing
from dataclasses import asdict

import numpy as np
from filelock import FileLock
from safetensors.torch import save

from milpe_export.graphs import write_extractor, write_half_extractor
from milpe_export.model import PixelModel, reference_features
from milpe_runtime import __version__, engines
from milpe_runtime.arrays import relative_error
from milpe_runtime.engines.protocol import EXTRACTOR_FILE, ModelFiles, Variant
from milpe_runtime.errors import EngineError
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.names import AUTO
from milpe_runtime.storage import cache_folder, json_digest, new_folder, write_json
from milpe_runtime.synthetic import synthetic_patches

logger = logging.getLogger(__name__)

# Raise this with any change to reading, preprocessing or the rewrites that moves a feature.
_PIPELINE_VERSION = 1
_MAX_FEATURE_ERROR = 0.05


class FastExtractor:
    """Exports once into the cache. `key` covers the weights, the architecture and the recipe."""

    def __init__(
        self, extractor: PixelModel, recipe: Recipe, width: int, precision: str = AUTO, device: str = AUTO
    ) -> None:
        self._extractor, self.recipe, self.width = extractor, recipe, width
        weights = hashlib.sha256(save({name: value.contiguous() for name, value in extractor.state_dict().items()}))
        self.key = json_digest([_PIPELINE_VERSION, repr(extractor), weights.hexdigest(), asdict(recipe)])
        self.files = ModelFiles(cache_folder("graphs") / json_digest([self.key, __version__])[:24], recipe, width, 0)
        self.variant = self._choose(precision, device)

    def _choose(self, precision: str, device: str) -> Variant:
        reasons = {}
        with FileLock(self.files.folder.with_suffix(".lock")):
            for variant in engines.variants(AUTO, precision, device):
                # INT8 needs calibration, a TensorRT build outlasts most extractions, and torch is slow on a CPU.
                if variant.precision == "int8" or variant.engine == "trt" or variant == Variant("torch"):
                    continue
                try:
                    engines.probe(variant)
                    if (error := self._feature_error(variant)) <= _MAX_FEATURE_ERROR:
                        return variant
                    raise EngineError(f"it changes the features by {error:.0%}")
                except EngineError as error:
                    reasons[str(error)] = variant
                    if engines.is_available(variant):
                        logger.warning("%s is not used: %s", variant, error)
        raise EngineError("cannot extract with " + "; nor ".join(f"{it}: {why}" for why, it in reasons.items()))

    def _feature_error(self, variant: Variant) -> float:
        """Against PyTorch, on synthetic patches. It is kept, so a run with no new images loads no engine."""
        folder = self.files.folder
        if not folder.exists():
            logger.info("preparing the extractor")
            with new_folder(folder, EXTRACTOR_FILE) as draft:
                write_extractor(self._extractor, self.recipe, draft)
        record = folder / f"{variant.engine}-{variant.precision}-{variant.device.replace(':', '')}.json"
        if not record.exists():
            if (variant.engine, variant.precision) == ("onnx", "fp16"):
                write_half_extractor(folder, variant)
            patches = synthetic_patches(self.recipe, 2)
            expected = reference_features(self._extractor, self.recipe, patches)
            with closing(engines.load_engine(self.files, variant)) as engine:
                write_json(record, float(np.nan_to_num(relative_error(engine.extract(patches), expected), nan=1)))
        return float(json.loads(record.read_bytes()))
