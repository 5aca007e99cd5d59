import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as oracle

from milpe.evaluation import metrics
from milpe.training.calibration import fit_calibration, youden_threshold
from milpe.training.objectives import independent_labels


def sample(seed, size=80):
    random = np.random.default_rng(seed)
    targets = (np.arange(size) % 3 == 0).astype(np.float32)
    return targets, np.round(random.standard_normal(size) + targets, 1)  # rounding makes ties


@given(st.integers(0, 10**6))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_auroc_and_roc_match_scikit_learn_and_skip_unknown_labels(seed):
    targets, scores = sample(seed)
    targets[:7] = np.nan
    assert metrics.auroc(targets[:, None], scores[:, None]) == pytest.approx(
        oracle.roc_auc_score(targets[7:], scores[7:])
    )
    expected = oracle.roc_curve(targets[7:], scores[7:], drop_intermediate=False)
    for found, wanted in zip(metrics.roc_curve(targets, scores), expected, strict=True):
        assert found == pytest.approx(wanted[1:])


def test_the_bootstrap_matches_drawing_patients_by_hand():
    targets, scores = sample(0)
    patient = np.arange(80) // 4
    found = metrics.bootstrap_auroc(targets[:, None], scores[:, None], [f"{it:02}" for it in patient], 20, seed=5)
    for value, draw in zip(found[:, 0], np.random.default_rng(5).integers(20, size=(20, 20)), strict=True):
        rows = np.concatenate([np.flatnonzero(patient == drawn) for drawn in draw])
        assert value == pytest.approx(oracle.roc_auc_score(targets[rows], scores[rows]))


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    targets, scores = (column[:, None] for column in sample(1))
    patients = list(map(str, range(80)))
    once = metrics.bootstrap_auroc(targets, scores, patients)
    repeated = metrics.bootstrap_auroc(np.tile(targets, (9, 1)), np.tile(scores, (9, 1)), patients * 9)
    assert metrics.interval(repeated) == pytest.approx(metrics.interval(once), abs=0.02)


def test_calibration_undoes_a_known_distortion():
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((20000, 3))
    labels = (random.random(logits.shape) < expit(logits)).astype(np.float32)
    labels[::3, 0] = np.nan
    slope, intercept = fit_calibration(4 * logits - 2, labels, exclusive=False)
    assert (slope, intercept) == (pytest.approx([0.25] * 3, abs=0.02), pytest.approx([0.5] * 3, abs=0.07))
    classes = random.multinomial(1, softmax(logits, 1))
    assert fit_calibration(4 * logits, classes, exclusive=True)[0] == pytest.approx([0.25] * 3, abs=0.02)


def test_a_separated_split_gives_no_certainty_and_a_threshold_in_the_gap():
    targets, logits = np.repeat([0.0, 1.0], 10), np.repeat([-9.0, 9.0], 10)
    slope, intercept = fit_calibration(logits[:, None], targets[:, None], exclusive=False)
    probabilities = expit(slope * logits + intercept)
    assert probabilities.max() == pytest.approx(11 / 12, abs=1e-3)
    assert youden_threshold(targets, probabilities) == pytest.approx(0.5, abs=1e-3)


def test_an_unknown_label_gives_no_gradient():
    logits = torch.zeros(2, 2, requires_grad=True)
    independent_labels(logits, torch.tensor([[1, torch.nan], [torch.nan, 0]])).backward()
    assert logits.grad.tolist() == [[-0.25, 0], [0, 0.25]]
