"""What every registered aggregator owes, with every encoding."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

from milpe.data.bags import Bags
from milpe.data.labels import Task
from milpe.data.manifest import Manifest
from milpe.evaluation.metrics import mean_auroc
from milpe.models import AGGREGATORS, POSITIONS
from milpe.models.layout import Layout
from milpe.settings import Settings
from milpe.training.fitting import fit_model
from milpe.training.preparation import Prepared
from milpe_export.graphs import write_aggregator
from milpe_runtime.arrays import pad_bags
from milpe_runtime.engines.onnx_cpu import cpu_session
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.engines.trt.builder import build_plan
from milpe_runtime.engines.trt.library import load_library
from milpe_runtime.engines.trt.profiles import graphs
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.synthetic import synthetic_bag
from planted import random_head

EVERY_PAIR = {f"{model}-{position}": (model, position, {}) for model in AGGREGATORS for position in POSITIONS}
LAYOUTS = {"list": Layout(1, 16), "coordinates": Layout(8, 8, has_coordinates=True)}
CASES = {
    **EVERY_PAIR,
    "transmil-exact": ("transmil", "none", {"exact": True}),
    "transmil-exact-no-ppeg": ("transmil", "none", {"exact": True, "ppeg": False}),
    "transmil-no-ppeg": ("transmil", "none", {"ppeg": False}),
    **{
        f"{model}-{position}-{name}": (model, position, {"layout": layout})
        for name, layout in LAYOUTS.items()
        for model, position in (("abmil", "relative"), ("abmil", "modulated"), ("dasmil", "sinusoidal-2d"))
    },
}


@pytest.fixture(params=CASES, scope="module")
def head(request):
    model, position, options = CASES[request.param]
    return random_head(model, position, **options)


@pytest.fixture(scope="module")
def exported(head, tmp_path_factory):
    write_aggregator(head, 24, folder := tmp_path_factory.mktemp("head"))
    return folder


def score(head, bags):
    return head(*map(torch.from_numpy, pad_bags(bags)))


def test_a_bag_scores_the_same_alone_in_a_padded_batch_and_again(head):
    bags = [synthetic_bag(size, 24, size) for size in (1, 2, 24, 64, 1000)]
    features, mask = map(torch.from_numpy, pad_bags(bags))
    features[~mask] = 50
    for bag, probabilities, attention in zip(bags, *head(features, mask)[:2], strict=True):
        (alone,), (attention_alone,) = score(head, [bag])[:2]
        torch.testing.assert_close(probabilities, alone)
        torch.testing.assert_close(attention[: len(bag)], attention_alone)
        assert attention_alone.sum().item() == pytest.approx(1, abs=1e-5)
        assert not attention[len(bag) :].any()
    assert torch.equal(score(head, bags[2:3])[0], score(head, bags[2:3])[0])


def test_it_agrees_with_its_export_at_untraced_sizes(head, exported):
    session = cpu_session(exported / "aggregator.onnx", 1)
    for sizes in ([1], [2], [24], [5, 70, 1, 64], [1025]):
        features, mask = pad_bags([synthetic_bag(size, 24, size) for size in sizes])
        expected = head(torch.from_numpy(features), torch.from_numpy(mask))
        for found, wanted in zip(session.run(None, {"features": features, "mask": mask}), expected, strict=True):
            assert np.abs(found - wanted.numpy()).max() < 2e-5
    assert (exported / "aggregator.torch.json").exists()


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="tensorrt-rtx is not installed")
def test_tensorrt_builds_it_without_a_warning(head, exported, trt_warnings):
    files = ModelFiles(exported, None, 24, 3, bags=BagFormat(largest=head.head.aggregator.max_instances))
    graph = graphs(files, Variant("trt", "fp32", "cuda"))["aggregator"]
    assert len(build_plan(load_library(), exported / graph.file, graph.inputs, None)) > 1000
    assert not trt_warnings()


@pytest.mark.parametrize("case", EVERY_PAIR)
def test_order_matters_unless_the_model_is_order_free_and_has_no_encoding(case):
    model, position, _ = CASES[case]
    head, bag = random_head(model, position), synthetic_bag(9, 24)
    forwards, shuffled = score(head, [bag, np.random.default_rng(0).permutation(bag)])[0]
    assert bool((forwards - shuffled).abs().max() < 2e-6) == (head.head.aggregator.order_free and position == "none")


@pytest.mark.parametrize("case", EVERY_PAIR)
def test_it_learns_a_planted_task(case):
    random, (model, position, _) = np.random.default_rng(0), CASES[case]
    bags = [random.standard_normal((random.integers(1, 8), 8), np.float32) for _ in range(240)]
    for bag in bags[::2]:
        bag[random.integers(len(bag)), :3] += 5
    targets = np.tile(np.float32([[1], [0]]), (120, 1))
    data = Manifest.in_memory(Task("binary", ["a"], ["a"]), targets, ["train"] * 160 + ["val"] * 30 + ["test"] * 50)
    options = {"hidden": 16} if model == "transmil" else {}
    settings = Settings(
        model=model,
        model_options=options,
        position=position,
        epochs=6,
        batch_size=16,
        learning_rate=3e-3,
        extractor="none",
    )
    scores = fit_model(settings, Prepared(data, Bags.of(bags))).scores("test")
    assert mean_auroc(targets[-50:], np.stack([it for it, _ in scores])) > 0.9
