import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import milpe
from milpe_export import FidelityError, verification
from milpe_export.int8.graph import Graph
from milpe_export.int8.rounding import round_weights
from milpe_export.int8.search import Int8Forms
from milpe_export.int8.splitting import CHANNELS, split_stem
from milpe_runtime import Predictor, engines
from milpe_runtime.arrays import relative_error
from milpe_runtime.bench.host import cpu_instructions
from milpe_runtime.engines.onnx_cpu import cpu_session
from milpe_runtime.engines.protocol import ModelFiles, Variant, extractor_file
from milpe_runtime.synthetic import synthetic_patches

INT8 = Variant("openvino", "int8")
needs_vnni = pytest.mark.skipif(not engines.is_available(INT8), reason="this CPU's 8-bit products saturate")


def test_rounding_by_covariance_beats_rounding_to_the_nearest():
    random = np.random.default_rng(0)
    inputs = (random.normal(size=(4000, 20)) @ random.normal(size=(20, 150)) + 50).astype(np.float32)
    weight = random.normal(size=(8, 150)).astype(np.float32)
    whole, scale, shift = round_weights(weight, inputs.mean(0), np.cov(inputs.T).astype(np.float32))
    nearest = np.rint(weight / scale[:, None]) * scale[:, None]
    error = inputs @ (whole * scale[:, None] - weight).T + shift
    assert np.abs(error.mean(0)).max() < 1e-3
    assert error.std() < 0.4 * (inputs @ (nearest - weight).T).std(0).mean()


def test_splitting_the_stem_keeps_the_function_beyond_what_it_has_seen(exported_extractor, tmp_path):
    extractor, recipe, folder = exported_extractor("small densenet")
    graph = split_stem(Graph(onnx.load(folder / "extractor.onnx")), synthetic_patches(recipe, 4))
    assert len(next(iter(graph.layers.values())).weight) == 64 + CHANNELS
    onnx.save(graph.model, tmp_path / "split.onnx")
    noise = np.random.default_rng(0).integers(256, size=(2, *recipe.patch_shape), dtype=np.uint8)
    (found,) = cpu_session(tmp_path / "split.onnx", 1).run(None, {"patches": noise})
    assert relative_error(found, extractor(torch.from_numpy(noise)).numpy()) < 2e-5


@needs_vnni
@pytest.mark.parametrize("name", ["small densenet", "test_resnet", "test_efficientnet", "test_vit", "mnist"])
def test_int8_keeps_the_features_of_patches_that_it_has_not_seen(exported_extractor, name):
    extractor, recipe, folder = exported_extractor(name)
    seen, unseen = np.split(synthetic_patches(recipe, 80), [72])
    expected = extractor(torch.from_numpy(unseen)).numpy()

    def extract(patches):
        return engines.load_engine(ModelFiles(folder, recipe, 0, 0), INT8).extract(patches)

    attempts = Int8Forms(folder / "extractor.onnx", seen).attempts(folder / extractor_file(INT8), False, extract)
    assert next(attempts) == 1
    assert 1e-5 < (whole := relative_error(extract(unseen), expected)) < 0.03
    if name == "small densenet":  # its streams can be left in FP32 as well as its layers
        assert min(relative_error(extract(unseen), expected) for _ in attempts) < 0.7 * whole


@needs_vnni
def test_sensitive_layers_stay_in_fp32_until_the_check_passes(run, images, tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "MAX_AUROC_LOSS", 1)
    whole = milpe.export(run, tmp_path / "whole", precision="int8").verified[INT8]
    assert whole.int8_share == 1

    def faults(precision, fidelity):
        return ["too far"] if fidelity.feature_error > 0.6 * whole.fidelity.feature_error else []

    monkeypatch.setattr("milpe_export.trials.faults", faults)
    bundle = milpe.export(run, tmp_path / "partly", precision="int8")
    assert 0 < bundle.verified[INT8].int8_share < 1
    for _ in range(2):  # the second loads the compiled model from the cache
        with Predictor(bundle.folder) as quick, Predictor(bundle, precision="fp32") as exact:
            assert quick.variant == INT8
            assert quick.predict(images[0]).probabilities == pytest.approx(
                exact.predict(images[0]).probabilities, abs=0.05
            )


@needs_vnni
def test_int8_that_never_passes_gives_no_bundle(run, tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "MAX_DIFFERENCE", 0)
    with pytest.raises(FidelityError, match="int8"):
        milpe.export(run, tmp_path / "bundle", precision="int8")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif("avx2" not in cpu_instructions(), reason="it is about x86")
def test_int8_is_not_offered_where_products_saturate():
    program = "import milpe_runtime as it; print([row['obstacles'] for row in it.doctor()['engines']])"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert b"saturate" in subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True).stdout


def test_int8_is_offered_where_the_cpu_has_vnni():
    assert engines.is_available(INT8) or not {"avx512_vnni", "avx_vnni"} & set(cpu_instructions())
