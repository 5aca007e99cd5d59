import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from milpe.models.aggregators import Supervision
from milpe.models.aggregators.abmil import ABMIL
from milpe.models.aggregators.clam import MultiBranchCLAM, SingleBranchCLAM
from milpe.models.aggregators.dasmil import DASMIL
from milpe.models.aggregators.dtfd import DTFD
from milpe.models.aggregators.sgmil import SGMIL
from milpe.models.aggregators.transmil import ExactAttention, TransMIL
from milpe.models.layout import Layout
from milpe.models.nystrom import NystromAttention
from milpe.models.position import Relative, Sinusoidal, Sinusoidal2d
from milpe.training.objectives import independent_labels


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def whole(bags):
    return bags, torch.ones(bags.shape[:2], dtype=torch.bool)


def encode(encoding, bags):
    return encoding(*whole(bags), encoding.layout.places(*whole(bags)))


def test_the_sinusoidal_codes_follow_the_formula():
    def code(p, width):
        return [f(p * 1000 ** (-2 * j / width)) for j in range(width // 2) for f in (math.sin, math.cos)]

    ones = torch.ones(1, 40, 8)
    flat, grid = (encode(kind(8, Layout(8, 5)), ones)[0, :, 8:].numpy() for kind in (Sinusoidal, Sinusoidal2d))
    assert flat == pytest.approx(np.array([code(p, 8) for p in range(40)]), abs=1e-5)
    assert grid == pytest.approx(np.array([code(p // 5, 4) + code(p % 5, 4) for p in range(40)]), abs=1e-5)


@pytest.mark.parametrize("layout", [Layout(1, 16), Layout(4, 5)])
def test_the_relative_encoding_moves_with_the_bag(layout):
    encoding, bags = Relative(3, layout), torch.zeros(2, 20, 3)
    encoding.weight.normal_()
    bags[0, 6] = bags[1, 7] = 1
    first, second = encode(encoding, bags)
    assert first.any(1).sum() == (3 if layout.rows == 1 else 9)
    torch.testing.assert_close(first.roll(1, 0), second)


def test_coordinates_place_instances_whatever_their_order_origin_or_unit():
    xy = torch.tensor([[[0.0, 0], [7, 0], [3, 2]]])
    places = Layout(8, 8, has_coordinates=True).places(*whole(xy.flip(1) * 256 + 5000))
    assert places.tolist() == [[[2, 3], [0, 7], [0, 0]]]


def share_attention(ours, theirs):
    theirs.fc1, theirs.fc_gated, theirs.fc2 = ours.content, ours.gate, ours.score


def test_abmil_equals_torchmils():
    ours, theirs = ABMIL(12, 1), pytest.importorskip("torchmil.models").ABMIL((12,), gated=True)
    share_attention(ours.attention, theirs.pool)
    theirs.classifier = ours.classifier
    bags, mask = torch.randn(3, 9, 12), torch.arange(9) < torch.tensor([[9], [1], [4]])
    torch.testing.assert_close(ours(bags, mask).logits[:, 0], theirs(bags, mask))


def test_clam_equals_torchmils():
    ours, bags = SingleBranchCLAM(12, 1, k=3, bag_weight=0).eval(), torch.randn(1, 9, 12)
    theirs = pytest.importorskip("torchmil.models").CLAM_SB((12,), gated=True, k_sample=3, feat_ext=ours.embed)
    share_attention(ours.attention, theirs.pool)
    theirs.classifier = torch.nn.Linear(512, 1)
    theirs.classifier.load_state_dict({name: it.diff(dim=0) for name, it in ours.classifier.state_dict().items()})
    logit, scores, embedded = theirs(bags, return_att=True, return_emb=True)
    torch.testing.assert_close(tuple(ours(*whole(bags))), (logit[None], scores.softmax(-1)))
    theirs.inst_loss_fn = torch.nn.BCEWithLogitsLoss()
    for label in (0, 1):
        expected = theirs.inst_eval(scores[0], embedded[0], lambda it, label=label: ours.clusters(it)[:, label, None])[
            0
        ]
        loss, _ = ours.loss(*whole(bags), Supervision(torch.full((1, 1), float(label)), independent_labels))
        torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("n", [5, 16, 100])
def test_nystrom_attention_equals_its_authors(n):
    ours, tokens = NystromAttention(32).eval(), torch.randn(1, n, 32)
    theirs = pytest.importorskip("nystrom_attention").NystromAttention(32, dim_head=4, num_landmarks=16)
    theirs.to_qkv, theirs.res_conv, theirs.to_out = ours.project, ours.residual, ours.output
    torch.testing.assert_close(ours(*whole(tokens))[0], theirs(tokens), atol=1e-4, rtol=1e-4)


def test_exact_attention_equals_pytorchs():
    ours, theirs, tokens = (
        ExactAttention(32),
        torch.nn.MultiheadAttention(32, 8, batch_first=True),
        torch.randn(2, 7, 32),
    )
    theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj = ours.project.weight, ours.project.bias, ours.output
    torch.testing.assert_close(ours(*whole(tokens))[0], theirs(tokens, tokens, tokens)[0])


def test_dasmil_equals_a_vector_for_every_pair():
    model, bag, n = DASMIL(6, 2).eval(), torch.randn(5, 6), 5
    gate = (10 * ((torch.arange(n)[:, None] - torch.arange(n)).abs() / (n - 1) - 0.5)).sigmoid()[..., None]
    r_k, r_q, r_v = (
        (gate * u + (1 - gate) * other) * (1 - torch.eye(n))[..., None]
        for u, other in (model.for_keys, model.for_queries, model.for_values)
    )
    q, k, v = model.query(bag), model.key(bag), model.value(bag)
    a = ((q @ k.T + (q[:, None] * r_k).sum(-1) + (k[None] * r_q).sum(-1)) / math.sqrt(6)).softmax(1)
    expected = model.classifier((a[..., None] * (v[None] + r_v)).sum(1).amax(0))
    placed = torch.cat([bag, Layout().places(*whole(bag[None]))], 1)
    torch.testing.assert_close(model(*whole(placed[None])).logits[0], expected)


@pytest.mark.parametrize("n", [2, 9])
def test_dtfd_pools_every_fourth_instance_and_then_the_results(n):
    model, bag = DTFD(6, 2), torch.randn(1, n, 6)
    parts = [bag[:, start::4] for start in range(min(n, 4))]
    pooled = torch.stack([model.first(*whole(part)).attention @ part[0] for part in parts], 1)
    torch.testing.assert_close(model(*whole(bag)).logits, model.second(*whole(pooled)).logits)


@pytest.mark.parametrize("label", [0, 1])
def test_sgmils_loss_equals_a_literal_reading(label):
    model, bag = SGMIL(6, 1, hidden=0, margin=0.3, instance_weight=2), torch.randn(1, 8, 6) * 3
    p = model.classifier(bag).sigmoid().flatten()
    rho = (p - p.min()) / (p.max() - p.min())
    groups = [(rho < 0.3, 0 * rho), (rho > 0.7, 0 * rho + 1), ((rho >= 0.3) & (rho <= 0.7), rho)]
    guided = sum(F.binary_cross_entropy(p[rows], target[rows]) for rows, target in groups if rows.any())
    instances = 2 ** (p.max() - p.median() - 1) * guided if label else F.binary_cross_entropy(p, 0 * p)
    expected = F.binary_cross_entropy((p * p.exp()).sum() / p.exp().sum(), torch.tensor(float(label))) + 2 * instances
    loss, _ = model.loss(*whole(bag), Supervision(torch.full((1, 1), float(label)), independent_labels))
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("kind", [SingleBranchCLAM, MultiBranchCLAM, DTFD, SGMIL])
def test_a_loss_of_its_own_ignores_padding_and_takes_one_instance_and_unknown_labels(kind):
    model, bags, mask = kind(6, 2).eval(), torch.randn(3, 4, 6), torch.arange(4) < torch.tensor([[4], [1], [2]])
    labels = Supervision(torch.tensor([[1, math.nan], [1, 0], [math.nan, 1]]), independent_labels)
    first, second = (model.loss(bags.where(mask[..., None], fill), mask, labels)[0] for fill in (0, 99))
    assert first.isfinite()
    torch.testing.assert_close(first, second)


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
