"""The real builder, on whichever TensorRT is installed. Nothing here runs an engine."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

import milpe
from milpe_export.graphs import write_half_extractor
from milpe_runtime import Bundle, EngineError, Predictor
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.engines.trt import plans
from milpe_runtime.engines.trt.builder import build_plan
from milpe_runtime.engines.trt.library import load_library
from milpe_runtime.engines.trt.profiles import Shapes, graphs

FP16 = Variant("trt", "fp16", "cuda")

pytestmark = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="tensorrt-rtx is not installed")


@pytest.fixture
def build(trt_warnings):
    def build(files):
        phases = []
        for graph in graphs(files, FP16).values():
            plan = build_plan(
                load_library(), files.folder / graph.file, graph.inputs, None, lambda *it: phases.append(it)
            )
            assert len(plan) > 1000
        assert phases
        assert not trt_warnings()

    return build


@pytest.fixture(scope="module")
def trt_bundle(run, tmp_path_factory):
    return milpe.export(run, tmp_path_factory.mktemp("trt"), engine="trt")


@pytest.mark.parametrize("name", ["densenet121", "test_vit", "mnist"])
def test_an_fp16_extractor_builds_without_a_warning(exported_extractor, build, name):
    _, recipe, folder = exported_extractor(name)
    write_half_extractor(folder, FP16)
    build(ModelFiles(folder, recipe, 0, 0))


def write_graph(path, node, *constants):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 4]) for name in "xy")
    graph = helper.make_graph([node], "g", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path, {"x": Shapes((1, 4), (1, 4), (2, 4))}, None


def test_a_frozen_batch_size_would_be_heard(tmp_path, trt_warnings):
    frozen = helper.make_tensor("shape", TensorProto.INT64, [2], [1, 4])
    build_plan(
        load_library(), *write_graph(tmp_path / "g.onnx", helper.make_node("Reshape", ["x", "shape"], ["y"]), frozen)
    )
    assert trt_warnings()


def test_a_parser_error_names_the_file_the_node_and_the_cause(tmp_path):
    with pytest.raises(EngineError, match=r"g\.onnx: .* the Nonsense node 'odd' \(it has no such operator\)"):
        build_plan(load_library(), *write_graph(tmp_path / "g.onnx", helper.make_node("Nonsense", ["x"], ["y"], "odd")))


@pytest.mark.no_gpu
def test_an_engine_built_where_it_cannot_run_is_recorded_as_unverified(trt_bundle, images):
    checks = {check.variant: check for check in trt_bundle.checks}
    assert (checks[FP16].passed, checks[FP16].seconds) == (True, None)
    assert checks[FP16].fidelity.feature_error > 5e-5
    records = [json.loads(path.read_text()) for path in trt_bundle.folder.glob("engines/*/engine.json")]
    assert {"extractor.fp16.onnx", "aggregator.onnx"} <= {record["source"] for record in records}
    assert all(it["library"].startswith("TensorRT-RTX 1.") and it["checksums"] and not it["gpu"] for it in records)
    with pytest.raises(EngineError, match="NVIDIA driver"):
        Predictor(trt_bundle)
    with Predictor(trt_bundle, device="cpu") as predictor:
        assert predictor.predict(images[1]).positive["stripes"]


def test_graphs_are_single_files_with_no_resize_and_an_fp32_head(trt_bundle):
    for path in trt_bundle.folder.glob("*.onnx"):
        graph = onnx.load(path, load_external_data=False).graph
        assert not any(tensor.external_data for tensor in graph.initializer)
        assert "Resize" not in {node.op_type for node in graph.node}
        assert any(it.data_type == TensorProto.FLOAT16 for it in graph.initializer) == ("fp16" in path.name)


@pytest.mark.no_gpu
@pytest.mark.parametrize("fault", [None, "cut short", "another version", "refused by the library", "another graph's"])
def test_an_engine_that_does_not_fit_is_rebuilt_once_and_never_loaded(trt_bundle, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("MILPE_CACHE", str(tmp_path / "cache"))
    files = Bundle.open(shutil.copytree(trt_bundle.folder, tmp_path / "bundle")).files
    (stored,) = files.folder.glob("engines/aggregator-*/model.plan")
    original, built, offered = stored.read_bytes(), [], []
    monkeypatch.setattr(plans, "build_plan", lambda *_: built.append(1) or b"rebuilt")
    if fault == "cut short":
        stored.write_bytes(original[:-1])
    if fault == "another version":
        monkeypatch.setattr(load_library().api, "__version__", "1.99")
    if fault == "another graph's":
        shutil.copytree(next(files.folder.glob("engines/extractor*")), stored.parent, dirs_exist_ok=True)

    def deserialise(plan):
        offered.append(plan)
        return None if fault and plan == original else plan

    def load(gpu):
        return plans.load_plan(load_library(), files, graphs(files, FP16)["aggregator"], gpu, deserialise)

    assert load("A") == load("A") == load("B") == (b"rebuilt" if fault else original)
    assert len(built) == (2 if fault else 0)  # once for each GPU
    assert set(offered) - {b"rebuilt"} == ({original} if fault in (None, "refused by the library") else set())


def test_another_major_version_is_refused_with_the_fix(tmp_path):
    (tmp_path / "tensorrt.py").write_text("__version__ = '10.8.0'")
    output = subprocess.run(
        [sys.executable, "-m", "milpe", "doctor"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert (
        'TensorRT 10.8.0 is installed, but milpe needs version 11; run: pip install "tensorrt-cu13>=11,<12"' in output
    )


@pytest.mark.no_gpu
@pytest.mark.skipif(not (find_spec("tensorrt_bindings") and shutil.which("cc")), reason="needs the bindings and cc")
def test_every_call_fits_the_real_tensorrt_11_bindings(bundle, tmp_path):
    module = Path(find_spec("tensorrt_bindings").origin).with_name("tensorrt.so")
    undefined = subprocess.run(["nm", "-Duj", module], capture_output=True, text=True, check=True).stdout.split()
    symbols = [
        name for name in undefined if name.startswith(("createInfer", "createNv", "initLibNv")) or "Registry" in name
    ]
    source = "".join(f"void {name}() {{}}\n" for name in [*symbols, "getNvOnnxParserVersion"])
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        command = ["cc", "-shared", "-xc", "-", "-o", tmp_path / f"lib{library}.so.11"]
        subprocess.run(command, input=source, text=True, check=True)
    script = Path(__file__).with_name("tensorrt_11_calls.py")
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(script.parents[1]), "MILPE_CACHE": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, script, bundle.folder], env=os.environ | paths, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert {"IBuilderConfig.set_timing_cache", "IExecutionContext.execute_async_v3"} < set(result.stdout.split())
    assert len(list(tmp_path.glob("trt/*.timings"))) == 1


def test_the_symmetric_int8_form_is_simulated_and_builds_without_a_warning(run, tmp_path, trt_warnings):
    bundle = milpe.export(run, tmp_path, engine="trt", precision="int8")
    assert bundle.verified[Variant("trt", "int8", "cuda")].int8_share
    assert not trt_warnings()
    graph = onnx.load(tmp_path / "extractor.int8-symmetric.onnx").graph
    constants = {it.name: onnx.numpy_helper.to_array(it) for it in graph.initializer}
    zero_points = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert zero_points
    assert all(it.dtype == "int8" and not it.any() for it in zero_points)
