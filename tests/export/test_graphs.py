import onnx
import pytest
import torch

from milpe_export.graphs import write_aggregator, write_extractor
from milpe_export.model import PixelModel
from milpe_export.rewrites.extractor import RawPixels, rewrite_extractor
from milpe_runtime import Recipe
from milpe_runtime.arrays import pad_bags, relative_error
from milpe_runtime.engines.onnx_cpu import cpu_session
from milpe_runtime.synthetic import synthetic_bag, synthetic_patches
from planted import random_extractor, random_head


def test_the_wrapper_adds_no_product_over_the_bag(exported_head):
    def products_of_features(position):
        graph = onnx.load(exported_head("abmil", position)[1] / "aggregator.onnx").graph
        shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        readers = [node for node in graph.node if "features" in node.input and node.op_type != "Shape"]
        return [(node.op_type, shapes[node.input[1]]) for node in readers]

    assert products_of_features("sinusoidal") == products_of_features("none") == [("MatMul", (24, 2 * 128 + 3))]


def test_a_mean_far_from_zero_is_not_folded_into_the_weights(tmp_path):
    head = random_head("abmil", "sinusoidal", trunk=1)
    head.head.centre += 1e5
    write_aggregator(head, 24, tmp_path)
    features, mask = pad_bags([synthetic_bag(9, 24) + 1e5])
    found, _ = cpu_session(tmp_path / "aggregator.onnx", 1).run(None, {"features": features, "mask": mask})
    assert found == pytest.approx(head(torch.from_numpy(features), torch.from_numpy(mask))[0].numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "channels"),
    [("densenet121", 1), ("test_resnet", 3), ("test_efficientnet", 1), ("test_vit", 1), ("mnist", 1)],
)
def test_a_rewritten_extractor_keeps_its_features(exported_extractor, name, channels):
    extractor, recipe, folder = exported_extractor(name, channels)
    patches = synthetic_patches(recipe, 3)
    assert isinstance(rewrite_extractor(extractor, recipe), RawPixels)
    (found,) = cpu_session(folder / "extractor.onnx", 1).run(None, {"patches": patches})
    assert relative_error(found, extractor(torch.from_numpy(patches)).numpy()) < 2e-5


def test_densenet_pools_before_its_transitions():
    recipe = Recipe(1, 1, 32)
    transition = rewrite_extractor(random_extractor("densenet121", recipe), recipe).backbone.features.transition2
    assert [type(module) for module in transition][1:] == [torch.nn.AvgPool2d, torch.nn.Conv2d]


def test_a_backbone_that_no_rewrite_fits_still_exports(tmp_path):
    layers = torch.nn.Tanh(), torch.nn.Conv2d(3, 4, 1, stride=2), torch.nn.AvgPool2d(3), torch.nn.Flatten()
    extractor, recipe = PixelModel(torch.nn.Sequential(*layers), [90, 100, 110], [50] * 3).eval(), Recipe(1, 1, 12)
    write_extractor(extractor, recipe, tmp_path)
    patches = synthetic_patches(recipe, 1)
    (found,) = cpu_session(tmp_path / "extractor.onnx", 1).run(None, {"patches": patches})
    assert found == pytest.approx(extractor(torch.from_numpy(patches)).detach().numpy(), abs=1e-5)
