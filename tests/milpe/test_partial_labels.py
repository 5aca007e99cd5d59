import csv
import json

import numpy as np
import pytest
import scipy.io
import scipy.optimize
import torch
from torch.distributions import MultivariateNormal, kl_divergence

import milpe
from milpe import MilpeError
from milpe.data.manifest import read_manifest
from milpe.experiments.mipl.aggd import minimise_on_simplex
from milpe.experiments.mipl.methods import METHODS
from milpe.experiments.mipl.reconstructions import reconstruct
from milpe.models.aggregators.fastmipl import FastMIPL
from milpe_runtime import Predictor, predict_files
from milpe_runtime.arrays import pad_bags
from planted import write_table

NAMES = np.array(["cat", "dog", "eel", "fox"])


def planted(count, width=8, shares=(0.55, 0.25, 0.1, 0.1)):
    """Unbalanced classes, each with one false candidate."""
    random = np.random.default_rng(0)
    for kind in random.choice(4, count, p=shares):
        bag = random.standard_normal((random.integers(2, 7), width)).astype(np.float32)
        bag[0, kind * width // 8 : (kind + 1) * width // 8] += 8
        yield bag, sorted([kind, (kind + random.integers(1, 4)) % 4]), kind


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("partial"), [["path", "candidates", "label"]]
    for index, (bag, candidates, kind) in enumerate(planted(400)):
        np.save(folder / f"{index}.npy", bag)
        rows.append([folder / f"{index}.npy", " | ".join(NAMES[candidates]), NAMES[kind]])
    return rows


def train(rows, folder, **options):
    folder.mkdir(exist_ok=True)
    options = {"model": "fastmipl", "position": "none", "epochs": 10} | options
    return milpe.train(write_table(folder / "m.csv", rows), folder / "run", **options)


@pytest.fixture(scope="module")
def partial_run(table, tmp_path_factory):
    return train(table, tmp_path_factory.mktemp("fastmipl"))


def test_it_learns_the_classes_and_reports_what_it_settled_on(partial_run, table):
    assert partial_run.metrics["test"]["accuracy"] > 0.93
    settled = json.loads((partial_run.folder / "report.json").read_text())["settled"]
    assert len(settled) > 250
    assert np.mean([table[it["row"] - 1][2] == it["label"] for it in settled]) > 0.95
    assert "settled on" in (partial_run.folder / "report.html").read_text()


def test_true_labels_change_nothing_but_the_scores(partial_run, table, tmp_path):
    blind = train([row[:2] for row in table], tmp_path)
    assert (blind.folder / "weights.safetensors").read_bytes() == (
        partial_run.folder / "weights.safetensors"
    ).read_bytes()
    assert (blind.metrics["test"]["accuracy"], blind.metrics["test"]["among_candidates"] > 0.93) == (None, True)


def test_a_lone_bag_gets_its_class_and_an_ambiguous_one_is_uncertain(partial_run, table, tmp_path):
    with Predictor(milpe.export(partial_run, tmp_path / "bundle")) as predictor:
        clear = [predictor.predict(8 * np.eye(8)[[kind, 7]] * [[1], [0]]) for kind in range(4)]
        torn = predictor.predict(8 * np.eye(8)[:4])
        predict_files(predictor, [table[1][0], "gone.npy"], tmp_path / "results.csv")
    assert all(it.probabilities[name] > 0.7 for it, name in zip(clear, NAMES, strict=True))
    assert max(torn.uncertainty.values()) > 2 * np.mean([max(it.uncertainty.values()) for it in clear])
    with (tmp_path / "results.csv").open() as file:
        assert [bool(row["uncertainty"]) for row in csv.DictReader(file)] == [True, False]


def test_attention_names_the_instance_that_shows_the_class(partial_run):
    model, bags = partial_run.load_model(), [bag for bag, *_ in planted(60) if len(bag) > 3]
    assert np.mean(model.aggregate(*pad_bags(bags)).attention.argmax(1) == 0) > 0.9


def test_stored_statistics_are_those_of_the_training_bags_without_dropout(partial_run):
    head, data = partial_run.load_model().head.head.requires_grad_(False), partial_run.load_data()
    batch = pad_bags([np.load(path) for path in data.select(data.rows_in("train")).paths])
    scores = head(*map(torch.from_numpy, batch)).logits - head.aggregator.intercept
    size = head.aggregator.mean.chunk(2, 1)[1].square().mean(1).sqrt()
    torch.testing.assert_close(scores.mean(0), 0 * size, atol=1e-3, rtol=0)
    torch.testing.assert_close(scores.std(0), size, atol=0, rtol=0.01)


@pytest.mark.parametrize("model", ["demipl", "elimipl", "abmil", "clam-mb"])
def test_other_aggregators_learn_from_candidates(table, tmp_path, model):
    assert train(table, tmp_path, model=model).metrics["test"]["accuracy"] > 0.85


def test_bad_candidates_are_named_by_row(table, tmp_path):
    rows = [
        *table[:2],
        [table[2][0], " | ", "cat"],
        [table[3][0], "CAT|dgo", ""],
        [table[4][0], "cat", "yak"],
        *table[5:],
    ]
    with pytest.raises(
        MilpeError, match=r"(?s)row 3: the candidate set is empty.*row 4: 'dgo' is an unknown.*row 5: .*'yak'"
    ):
        read_manifest(write_table(tmp_path / "m.csv", rows), ["label"])


def write_mat(folder, count, width):
    cells = np.empty((count, 3), object)
    for row, (bag, candidates, kind) in enumerate(planted(count, width, [0.25] * 4)):
        cells[row] = bag.astype(float), np.array(candidates) + 1, kind + 1
    (folder / "index").mkdir()
    numbers = np.arange(1, count + 1, dtype=np.uint16)
    scipy.io.savemat(folder / "index/index1.mat", {"trainIndex": numbers[40:], "testIndex": numbers[:40]})
    scipy.io.savemat(folder / "Toy_r1.mat", {"data": cells})
    return folder / "Toy_r1.mat"


def test_a_mat_file_of_images_trains_exports_and_evaluates(tmp_path):
    data = write_mat(tmp_path, 400, 784)
    run = milpe.train(data, tmp_path / "run", model="fastmipl", position="none", epochs=8, augment=False)
    assert (run.settings.extractor, run.metrics["test"]["bags"]) == ("flat-28", 40)
    bundle = milpe.export(run, tmp_path / "bundle", engine="onnx", data=data)
    assert milpe.evaluate(bundle.folder, data)["splits"]["test"]["accuracy"] == run.metrics["test"]["accuracy"] > 0.8
    scipy.io.savemat(tmp_path / "wrong.mat", {"trainIndex": [[1, 2]], "testIndex": [[2]]})
    with pytest.raises(MilpeError, match="bag 2 stands twice"):
        read_manifest(data, ["label"], tmp_path / "wrong.mat")


def test_every_method_of_the_benchmark_beats_chance(tmp_path):
    options = {"methods": ["all"], "splits": 1, "workers": 1}
    rows = milpe.reproduce_mipl(tmp_path / "out", benchmarks=[write_mat(tmp_path, 160, 32)], **options)["rows"]
    assert [(row["data"], row["r"], row["method"]) for row in rows] == [("toy", 1, name) for name in METHODS]
    assert {row["method"]: row["accuracy"] for row in rows if row["accuracy"] < 0.4} == {}


def test_the_divergence_is_the_gaussian_closed_form_at_the_best_prior():
    torch.manual_seed(0)
    model = FastMIPL(3, 2, embedding=4).requires_grad_(False)
    model.correlation.normal_()
    posterior = MultivariateNormal(model.mean, scale_tril=model.factor())
    best = (posterior.variance + model.mean**2).view(2, 2, 4).mean(-1).repeat_interleave(4, 1)
    exact = [
        kl_divergence(posterior, MultivariateNormal(0 * best, (k * best).diag_embed())).sum() for k in (1, 0.9, 1.1)
    ]
    torch.testing.assert_close(model.divergence(), min(exact))


def test_the_simplex_solver_agrees_with_scipy():
    a, b = np.random.default_rng(0).normal(size=(6, 4)), np.ones(6)
    gram, pull = torch.tensor(a.T @ a), torch.tensor(a.T @ b)
    found = minimise_on_simplex(lambda x: (x @ gram - pull) / gram.trace(), torch.tensor([[True, True, False, True]]))
    limits = {"bounds": [(0, 1), (0, 1), (0, 0), (0, 1)], "constraints": {"type": "eq", "fun": lambda x: x.sum() - 1}}
    expected = scipy.optimize.minimize(lambda x: np.square(a @ x - b).sum(), np.ones(4) / 4, **limits).x
    assert found[0].numpy() == pytest.approx(expected, abs=1e-3)


def test_reconstructions_keep_a_recording_on_one_side(real_data):
    source = real_data / "bags/birdsong_instances.npz"
    found, birds = reconstruct("birdsong", source, 2, 0), np.load(source)
    recording = dict(zip(map(bytes, birds["features"]), birds["recording"], strict=True))
    sides = {"train": set(), "test": set()}
    for bag, side, candidates, own in zip(found.bags, found.splits, found.candidates, found.classes, strict=True):
        sides[side].update(recording[bytes(it)] for it in bag)
        assert (len(set(candidates)), own in candidates) == (3, True)
    assert (len(found.bags), sides["train"] & sides["test"]) == (1300, set())
