import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from milpe.models import AGGREGATORS, POSITIONS
from milpe.models.aggregators.transmil import TransMIL
from milpe.models.position import Sinusoidal
from milpe_runtime.arrays import pad_bags
from milpe_runtime.synthetic import synthetic_bag
from planted import random_head


def score(head, bags):
    return head(*map(torch.from_numpy, pad_bags(bags)))


@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize("model", AGGREGATORS)
def test_a_bag_scores_the_same_alone_and_in_a_padded_batch(model, position):
    head, bags = random_head(model, position), [synthetic_bag(size, 24, size) for size in (1, 2, 24, 63, 64, 150)]
    features, mask = map(torch.from_numpy, pad_bags(bags))
    features[~mask] = 50
    for bag, probabilities, attention in zip(bags, *head(features, mask), strict=True):
        (alone,), (attention_alone,) = score(head, [bag])
        torch.testing.assert_close(probabilities, alone)
        torch.testing.assert_close(attention[: len(bag)], attention_alone)
        assert attention_alone.sum().item() == pytest.approx(1, abs=1e-5)
        assert not attention[len(bag) :].any()


@pytest.mark.parametrize(("position", "notices"), [("none", False), ("sinusoidal", True)])
def test_abmil_notices_order_only_with_positions(position, notices):
    bag = synthetic_bag(9, 24)
    forwards, backwards = score(random_head("abmil", position), [bag, bag[::-1]])[0]
    assert bool((forwards - backwards).abs().max() > 1e-5) == notices


def test_the_encoding_follows_the_formula():
    encoded = Sinusoidal(6)(torch.ones(1, 40, 6))[0]
    expected = [[f(p * 1000 ** (-2 * j / 6)) for j in range(3) for f in (math.sin, math.cos)] for p in range(40)]
    assert encoded.numpy() == pytest.approx(np.hstack([np.ones((40, 6)), expected]), abs=1e-5)


def literal_nystrom(layer, tokens):
    """The paper's steps for one bag, with its zero rows really there."""
    m, eye = layer.landmarks, torch.eye(layer.landmarks)
    padded = F.pad(tokens, (0, 0, -len(tokens) % m, 0))
    q, k, v = (part.view(len(padded), 8, -1).transpose(0, 1) for part in layer.project(padded).chunk(3, -1))
    q = q / math.sqrt(q.shape[-1])
    q_means, k_means = (part.reshape(8, m, -1, part.shape[-1]).mean(2) for part in (q, k))
    f, a, b = ((left @ right.mT).softmax(-1) for left, right in ((q, k_means), (q_means, k_means), (q_means, k)))
    z = a.mT / (a.sum(-1).max() * a.sum(-2).max())
    for _ in range(6):
        z = z @ (13 * eye - a @ z @ (15 * eye - a @ z @ (7 * eye - a @ z))) / 4
    heads = f @ z @ (b @ v) + layer.residual(v[None])[0]
    return layer.output(heads.transpose(0, 1).flatten(1))[-len(tokens) :]


@pytest.mark.parametrize("n", [1, 3, 24, 49, 200])
@torch.no_grad()
def test_transmil_equals_a_literal_reading_of_the_paper(n):
    torch.manual_seed(n)
    model, bag, side = TransMIL(12, 2, hidden=32).eval(), torch.randn(n, 12), math.ceil(math.sqrt(n))
    x = model.embed(bag).relu()
    x = torch.cat([model.class_token[0], x, x[: side * side - n]])
    x = x + literal_nystrom(model.first, model.first_norm(x))
    grid = x[1:].T.reshape(1, -1, side, side)
    grid = grid + sum(conv(F.pad(grid, [conv.kernel_size[0] // 2] * 4)) for conv in model.ppeg.convolutions)
    x = torch.cat([x[:1], grid[0].flatten(1).T])
    x = x + literal_nystrom(model.second, model.second_norm(x))
    logits, _ = model(bag[None], torch.ones(1, n, dtype=torch.bool))
    torch.testing.assert_close(logits[0], model.classifier(x[0]), atol=1e-4, rtol=1e-4)
