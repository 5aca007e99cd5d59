from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto

from milpe_export.graphs import write_extractor
from milpe_export.half import to_half, with_rounding
from milpe_export.model import PixelModel
from milpe_runtime import EngineError, Recipe
from milpe_runtime.arrays import relative_error
from milpe_runtime.synthetic import synthetic_patches


def simulate(half, patches):
    session = onnxruntime.InferenceSession(with_rounding(half).SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"patches": patches})[0]


def scaling_model(folder: Path, *factors):
    layers = []
    for factor in factors:
        layers += [torch.nn.Conv2d(1, 1, 1, bias=False), torch.nn.PReLU()]
        torch.nn.init.constant_(layers[-2].weight, factor)
    write_extractor(
        PixelModel(torch.nn.Sequential(*layers, torch.nn.Flatten()), [0], [1]).eval(), Recipe(1, 1, 2), folder
    )
    return onnx.load(folder / "extractor.onnx")


@pytest.mark.parametrize("name", ["densenet121", "test_efficientnet", "test_vit", "mnist"])
def test_the_fp16_graph_is_fp16_throughout_and_keeps_the_features(exported_extractor, name):
    extractor, recipe, folder = exported_extractor(name)
    half, patches = to_half(onnx.load(folder / "extractor.onnx")), synthetic_patches(recipe, 3)
    graph = onnx.shape_inference.infer_shapes(half).graph
    types = {it.type.tensor_type.elem_type for it in graph.value_info if it.name != "features"}
    assert TensorProto.FLOAT not in types | {it.data_type for it in graph.initializer}
    assert [it.type.tensor_type.elem_type for it in (*graph.input, *graph.output)] == [
        TensorProto.UINT8,
        TensorProto.FLOAT,
    ]
    assert 5e-5 < relative_error(simulate(half, patches), extractor(torch.from_numpy(patches)).numpy()) < 1e-2


def test_a_constant_that_fp16_cannot_hold_is_refused(tmp_path):
    with pytest.raises(EngineError, match="FP16 cannot hold"):
        to_half(scaling_model(tmp_path, 1e6))


def test_the_simulation_shows_an_overflow_between_layers(tmp_path):
    half = to_half(scaling_model(tmp_path, 1, 1000, 0.001))
    assert np.isinf(simulate(half, np.array([[[[1, 2], [3, 255]]]], np.uint8))).tolist() == [[False] * 3 + [True]]
