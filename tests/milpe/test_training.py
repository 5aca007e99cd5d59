import csv
import logging
import re
import shutil

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import milpe
from milpe import MilpeError
from milpe.data import bags
from milpe.models.extractors import build_extractor
from milpe_runtime import Recipe
from planted import IMAGE_OPTIONS, write_images, write_table

EXTRACTION = {name: value for name, value in IMAGE_OPTIONS.items() if name != "labels"}


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()


@pytest.fixture
def extracted(caplog, monkeypatch):
    """How many images the last extraction had to compute."""
    monkeypatch.setattr(logging.getLogger("milpe"), "propagate", True)
    caplog.set_level(logging.INFO, "milpe")
    return lambda: int(re.findall(r"(\d+) to extract", caplog.text)[-1])


def test_positions_solve_a_task_that_needs_them(run, manifest, tmp_path, extracted):
    plain = milpe.train(manifest, tmp_path / "plain", position="none", **IMAGE_OPTIONS)
    assert extracted() == 0
    fresh = write_images(tmp_path, count=200, seed=1)  # the test split is too small to show chance
    placed, unplaced = (milpe.evaluate(it.folder, fresh)["splits"]["all"]["auroc"] for it in (run, plain))
    assert placed > 0.95 > 0.65 > unplaced


def test_the_seed_decides_the_model_whether_or_not_the_cache_is_warm(run, manifest, tmp_path):
    assert weights(milpe.train(manifest, tmp_path / "same", **IMAGE_OPTIONS)) == weights(run)


def test_another_seed_gives_another_model_and_the_memory_budget_does_not(feature_manifest, tmp_path, monkeypatch):
    def train(name, seed):
        return weights(milpe.train(feature_manifest, tmp_path / name, labels="cat", epochs=2, seed=seed))

    held = train("held", 1)
    monkeypatch.setattr(bags, "MEMORY_BUDGET", 0)
    assert held == train("streamed", 1) != train("other", 2)


def test_classes_are_learned_from_bags_of_different_sizes(feature_run):
    assert feature_run.task.outputs == ["cat", "dog", "eel"]
    assert feature_run.metrics["test"]["accuracy"] > 0.9


def test_transmil_learns_several_labels_with_gaps(feature_manifest, tmp_path):
    run = milpe.train(feature_manifest, tmp_path, labels=["cat", "dog"], model="transmil", position="none", epochs=6)
    assert min(label["auroc"] for label in run.metrics["test"]["labels"].values()) > 0.9


def test_test_labels_touch_neither_weights_nor_thresholds(feature_manifest, tmp_path):
    with feature_manifest.open() as file:
        rows = [(feature_manifest.parent / row["path"], row["kind"] == "cat") for row in csv.DictReader(file)]

    def train(flip):
        splits = ["train", "train", "val", "test"] * 60
        table = [
            [path, split, cat ^ (flip and split == "test")] for (path, cat), split in zip(rows, splits, strict=True)
        ]
        data = write_table(tmp_path / "m.csv", [["path", "split", "label"], *table])
        return milpe.train(data, tmp_path / str(flip), epochs=3)

    true, flipped = train(False), train(True)
    assert (weights(true), true.thresholds) == (weights(flipped), flipped.thresholds)
    assert true.metrics["test"]["auroc"] == pytest.approx(1 - flipped.metrics["test"]["auroc"])


def test_the_cache_resumes_and_never_serves_a_stale_entry(tmp_path, monkeypatch, extracted):
    monkeypatch.setenv("MILPE_CACHE", str(tmp_path / "cache"))
    manifest = write_images(tmp_path, count=6)
    milpe.extract(manifest, **EXTRACTION)
    lost, cut, *_ = (tmp_path / "cache/features").rglob("*.npy")
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-4])
    milpe.extract(manifest, **EXTRACTION)
    assert extracted() == 2
    changed = str(tmp_path / "images/000.png")
    cv2.imwrite(changed, 255 - cv2.imread(changed))
    milpe.extract(manifest, **EXTRACTION)
    assert extracted() == 1
    for change in ({"intensity": "equalise"}, {"seed": 1}):  # the seed draws the random weights
        milpe.extract(manifest, **EXTRACTION | change)
        assert extracted() == 6


def test_all_bad_images_are_reported_and_nothing_is_written(manifest, tmp_path):
    data = shutil.copytree(manifest.parent, tmp_path / "data")
    (data / "images/003.png").write_text("not an image")
    (data / "images/007.png").write_text("")
    with pytest.raises(MilpeError, match=r"(?s)row 5: .*003.png: not a PNG.*row 9: .*007.png: the file is empty"):
        milpe.train(data / "labels.csv", tmp_path / "run", **IMAGE_OPTIONS)
    assert not (tmp_path / "run").exists()


def test_colour_is_kept_when_the_images_have_it(tmp_path):
    random = np.random.default_rng(0)
    for index in range(40):
        image = random.integers(60, size=(16, 16, 3), dtype=np.uint8)
        image[..., 2 * (index % 2)] += 100
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    data = write_table(tmp_path / "m.csv", [["path", "label"], *([f"{it}.png", it % 2] for it in range(40))])
    run = milpe.train(data, tmp_path / "run", extractor="mnist", grid=(1, 1), patch=16, epochs=3)
    assert (run.recipe.channels, run.metrics["test"]["auroc"]) == (3, 1)


def test_local_weights_load_whole_or_not_at_all(tmp_path):
    recipe = Recipe(1, 1, 32)
    state = build_extractor("test_resnet", recipe).backbone.state_dict()
    save_file(state | {"fc.weight": torch.zeros(9, 96)}, path := tmp_path / "weights.safetensors")
    loaded = build_extractor("test_resnet", recipe, str(path)).backbone.state_dict()
    assert all(torch.equal(loaded[name], value) for name, value in state.items())
    del state["conv1.0.weight"]
    torch.save(state, path := tmp_path / "partial.pt")
    with pytest.raises(MilpeError, match=r"partial\.pt: not weights of test_resnet"):
        build_extractor("test_resnet", recipe, str(path))


def test_a_run_and_its_bundle_evaluate_as_the_training_report(feature_run, feature_bundle, feature_manifest):
    expected = feature_run.metrics["test"]
    assert milpe.evaluate(feature_run.folder, feature_manifest)["splits"] == {"test": expected}
    found = milpe.evaluate(feature_bundle.folder, feature_manifest)["splits"]["test"]
    assert (found["bags"], found["auroc"]) == (expected["bags"], pytest.approx(expected["auroc"]))


def test_evaluating_a_run_leaves_out_what_it_was_trained_on(run, manifest):
    shorter = manifest.with_name("shorter.csv")
    shorter.write_text("\n".join(manifest.read_text().splitlines()[:-2]))
    assert milpe.evaluate(run.folder, shorter)["splits"]["all"]["bags"] <= run.metrics["test"]["bags"]


def test_the_report_is_self_contained_and_anonymous(run):
    page = (run.folder / "report.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert re.findall(r'alt="(\w+)', page) == ["ROC", "Reliability", "Mean", "Training"]
    assert not re.search("MRN00|secret-hospital", page + (run.folder / "report.json").read_text())
    assert np.sum(run.metrics["test"]["mean_attention"]) == pytest.approx(1)


def test_a_label_stays_text_in_the_report(feature_manifest, tmp_path):
    label = r"<script>$\x{$"
    odd = feature_manifest.with_name("odd.csv")
    odd.write_text(feature_manifest.read_text().replace("kind,cat", f"kind,{label}"))
    milpe.train(odd, tmp_path, labels=label, epochs=1)
    assert "&lt;script&gt;" in (page := (tmp_path / "report.html").read_text())
    assert "<script>" not in page
