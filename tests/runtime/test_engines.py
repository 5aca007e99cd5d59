"""The engines that work in fixed batches, each on every device that this host has for it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

import milpe
from milpe.models import AGGREGATORS
from milpe_export.graphs import write_aggregator, write_extractor, write_half_extractor
from milpe_runtime import EngineError, Predictor, Recipe, doctor, engines
from milpe_runtime.arrays import pad_bags, relative_error
from milpe_runtime.engines import needs
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.engines.pytorch.graph_file import load_graph
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.synthetic import synthetic_bag, synthetic_patches
from planted import IMAGE_OPTIONS, random_extractor, random_head

ON_GPU = [it for it in engines.variants(device="cuda") if it.precision != "int8"]
CASES = [pytest.param(Variant("torch"), id="torch fp32 on cpu")]
CASES += [pytest.param(it, id=str(it), marks=pytest.mark.gpu) for it in ON_GPU]
RECIPE = Recipe(3, 2, 32)


def skip_unless_available(variant):
    if obstacles := engines.obstacles(variant):
        pytest.skip(obstacles[0])


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    extractor, head = random_extractor("test_resnet", RECIPE), random_head("abmil", "sinusoidal", 96)
    write_extractor(extractor, RECIPE, folder)
    write_half_extractor(folder, Variant("onnx", "fp16"))
    write_aggregator(head, 96, folder)
    return extractor, head, ModelFiles(folder, RECIPE, 96, 3)


@pytest.mark.parametrize("variant", CASES)
def test_an_image_gets_pytorchs_answer_whatever_its_batch_or_thread(small_model, variant):
    skip_unless_available(variant)
    extractor, head, files = small_model
    patches = synthetic_patches(RECIPE, 40 * 6)
    features = extractor(torch.from_numpy(patches))
    expected = head(features.view(40, 6, -1), torch.ones(40, 6).bool())[0].numpy()
    tolerance, images = 1e-4 if variant.precision == "fp32" else 1e-2, np.split(patches, 40)
    with closing(engines.load_engine(files, variant)) as engine, ThreadPoolExecutor(8) as pool:
        assert relative_error(engine.extract(patches), features.numpy()) < tolerance
        together = engine.score(images).probabilities
        alone = np.concatenate(list(pool.map(lambda image: engine.score([image]).probabilities, images)))
        assert engine.stopwatch(lambda: engine.score(images)) > 0
    assert together == pytest.approx(expected, abs=tolerance)
    assert alone == pytest.approx(together, abs=1e-6)


@pytest.mark.parametrize("model", AGGREGATORS)
@pytest.mark.parametrize("variant", [it for it in CASES if it.values[0].precision == "fp32"])
def test_every_aggregator_runs_at_untraced_sizes(exported_head, variant, model):
    skip_unless_available(variant)
    head, folder = exported_head(model, "sinusoidal")
    aggregator = head.head.aggregator
    files = ModelFiles(folder, None, 24, 3, {}, BagFormat(largest=aggregator.max_instances), aggregator.has_posterior)
    with closing(engines.load_engine(files, variant)) as engine:
        for sizes in ([1], [24], [24], [24], [5, 70], [1100]):
            bags = pad_bags([synthetic_bag(size, 24, size) for size in sizes])
            for found, expected in zip(engine.aggregate(*bags).arrays, head(*map(torch.from_numpy, bags)), strict=True):
                assert found == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize("name", ["densenet121", "test_efficientnet", "test_vit", "mnist"])
def test_the_torch_form_keeps_the_features_in_both_precisions(exported_extractor, name):
    extractor, recipe, folder = exported_extractor(name)
    patches = torch.from_numpy(synthetic_patches(recipe, 3))
    for dtype, tolerance in ((torch.float32, 2e-5), (torch.float16, 1e-2)):
        (found,) = load_graph(folder, "extractor", torch.device("cpu"), dtype)(patches)
        assert found.dtype == dtype
        assert relative_error(found.float().numpy(), extractor(patches).numpy()) < tolerance


@pytest.mark.gpu
def test_training_export_and_prediction_take_the_gpu_by_default(run, bundle, manifest, images, tmp_path):
    assert run.features_from.endswith("cuda")
    assert run.metrics["test"]["auroc"] > 0.95
    assert milpe.train(manifest, tmp_path, **IMAGE_OPTIONS).metrics == run.metrics
    with Predictor(bundle) as gpu, Predictor(bundle, device="cpu", precision="fp32") as cpu:
        assert gpu.variant.device == "cuda"
        for found, expected in zip(gpu.predict_many(images), cpu.predict_many(images), strict=True):
            assert found.probabilities == pytest.approx(expected.probabilities, abs=0.05)


@pytest.mark.no_gpu
@pytest.mark.parametrize("engine", ["auto", "trt", "onnx", "torch"])
def test_asking_for_a_gpu_without_a_driver_is_an_error_and_no_crash(bundle, images, engine):
    command = ["predict", bundle.folder, images[0], "--engine", engine, "--device", "cuda"]
    result = subprocess.run([sys.executable, "-m", "milpe", *command], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "NVIDIA driver" in result.stderr


@pytest.mark.no_gpu
def test_onnxruntime_is_not_let_fall_back_to_the_cpu(bundle):
    from milpe_runtime.engines import onnx_cuda

    with pytest.raises(EngineError, match="cannot start CUDA"):
        onnx_cuda.load(bundle.files, Variant("onnx", "fp32", "cuda"), 1)


def test_the_doctor_names_the_fix_for_two_onnxruntime_builds(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EngineError, match="pip uninstall -y onnxruntime onnxruntime-gpu && pip install"):
        needs.onnxruntime_for_gpus(Variant("onnx"))
    rows = {(row["engine"], row["device"]): row for row in doctor()["engines"]}
    assert any("both onnxruntime builds" in it for it in rows["onnx", "cuda"]["obstacles"])
    assert rows["onnx", "cpu"]["library"].startswith("onnxruntime 1.")


def test_a_one_thread_engine_is_not_pinned_to_a_core(bundle):
    """Or every worker of a node would share the first. The trial of INT8 compiles a model of its own."""
    pytest.importorskip("openvino")
    script = f"""
import os, milpe_runtime, numpy
milpe_runtime.doctor()
with milpe_runtime.Predictor({str(bundle.folder)!r}, engine="openvino", threads=1) as predictor:
    patches, found = predictor.bundle.recipe.cut(numpy.eye(9, dtype="u1")), set()
    for _ in range(50):
        predictor.engine.extract(patches)
        found |= {{len(os.sched_getaffinity(int(it))) for it in os.listdir("/proc/self/task")}}
assert len(found) == 1
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_threads_can_make_the_first_use_of_openvino_at_once():
    pytest.importorskip("openvino")
    script = """
import sys, threading, milpe_runtime.engines.openvino_cpu, openvino
sys.setswitchinterval(1e-6)
start = threading.Barrier(4)
for _ in range(4):
    threading.Thread(target=lambda: (start.wait(), openvino.Type.u8.to_dtype())).start()
"""
    assert [subprocess.run([sys.executable, "-c", script], timeout=60).returncode for _ in range(3)] == [0] * 3
