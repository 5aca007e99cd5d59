import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from click.testing import CliRunner

import milpe
from milpe import MilpeError
from milpe.cli import main
from milpe.data.manifest import read_manifest
from milpe_runtime.feature_files import BagFormat, read_features
from planted import write_table


@pytest.mark.parametrize("splits", [[""], ["Train", "validation", "test"]])
def test_a_folder_for_each_class(images, tmp_path, splits):
    for index, image in enumerate(images[:6]):
        (folder := tmp_path / splits[index % len(splits)] / ["Sick", "well"][index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(image, folder)
    data = read_manifest(tmp_path, ["label"])
    assert [data.task.outputs[it] for it in data.targets.argmax(1)] == [path.parent.name for path in data.paths]
    assert (len(data), set(data.splits or [])) == (6, {"train", "val", "test"} if splits[0] else set())


@pytest.mark.parametrize(
    "text",
    [
        "1,7,0.5,2\n0,8,3,4\n1,7,5,6\n",
        "Musk\n\n1;7;0,5;2\n0;8;3;4\n1;7;5;6\n",
        "Bag,note,a,b,Label,other label\nx,hi,0.5,2,yes,0\ny,ho,3,4,no,1\nX,ha,5,6,yes,0\n",
    ],
)
def test_a_table_of_instances(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    data = read_manifest(tmp_path / "t.csv", ["label"])
    assert [np.load(it).tolist() for it in data.paths] == [[[0.5, 2], [5, 6]], [[3, 4]]]
    assert data.targets.tolist() == [[1], [0]]


def test_a_run_on_a_table_of_instances_exports_after_the_cache_is_emptied(tmp_path, monkeypatch):
    monkeypatch.setenv("MILPE_CACHE", str(tmp_path / "cache"))
    rows = [["bag", "label", "a"], *([row // 2, row // 2 % 2, row % 4] for row in range(80))]
    run = milpe.train(write_table(tmp_path / "t.csv", rows), tmp_path / "run", position="none", epochs=1)
    shutil.rmtree(tmp_path / "cache")
    assert milpe.export(run, tmp_path / "bundle", engine="onnx").checks[0].fidelity.bags == run.metrics["val"]["bags"]


def test_a_model_finds_its_feature_columns_by_name(tmp_path):
    rows = [["bag", "label", "a", "b"], *([row // 2, row // 2 % 2, row % 4, -(row % 4)] for row in range(80))]
    run = milpe.train(write_table(tmp_path / "t.csv", rows), tmp_path / "run", position="none")
    turned = write_table(tmp_path / "turned.csv", [row[::-1] for row in rows])
    for model in (run, milpe.export(run, tmp_path / "bundle", engine="onnx")):
        assert milpe.evaluate(model.folder, turned, split="all")["splits"]["all"]["auroc"] == 1
    with pytest.raises(MilpeError, match="has no 'b' column"):
        milpe.evaluate(run.folder, write_table(tmp_path / "short.csv", [row[:3] for row in rows]))


def test_a_bag_with_two_labels_and_a_gap_are_named(tmp_path):
    (tmp_path / "t.csv").write_text("bag,label,a\n1,1,0\n1,0,2\n2,0,NaN\n2,0,1\n")
    with pytest.raises(MilpeError, match=r"(?s)row 3: its label differs from that of row 2.*row 4: a is 'NaN'"):
        read_manifest(tmp_path / "t.csv", ["label"])


def test_clams_and_tridents_files(tmp_path):
    features, coords = np.ones((3, 2), np.float32), np.arange(6).reshape(3, 2)
    with h5py.File(tmp_path / "slide.h5", "w") as file:
        file["features"], file["coords"] = features, coords
    torch.save(torch.from_numpy(features), tmp_path / "slide.pt")
    assert (
        read_features(tmp_path / "slide.h5").tolist()
        == read_features(tmp_path / "slide.pt").tolist()
        == features.tolist()
    )
    assert read_features(tmp_path / "slide.h5", 4, BagFormat(has_coordinates=True))[:, 2:].tolist() == coords.tolist()


def test_every_kind_of_problem_is_reported_at_once(tmp_path):
    np.save(tmp_path / "good.npy", np.ones((2, 2)))
    np.save(tmp_path / "nan.npy", np.full((2, 2), np.nan))
    rows = [["good.npy", 1, "train"], ["gone.npy", 0, "train"], ["good.npy", 1, "train"], ["nan.npy", 1, "val"]]
    with pytest.raises(MilpeError) as refusal:
        milpe.train(write_table(tmp_path / "m.csv", [["path", "label", "split"], *rows]), tmp_path / "run")
    for part in ("row 3", "no such file", "row 4", "same file", "row 5", "NaN", "val split has no negative"):
        assert part in str(refusal.value)


def test_a_runs_settings_train_it_again_and_what_is_typed_wins(feature_manifest, tmp_path):
    def train(name, *options):
        command = ["train", feature_manifest, "-o", tmp_path / name, *options]
        assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
        return json.loads((tmp_path / name / "run.json").read_text())

    first = train("first", "--label", "cat", "--epochs", 2, "--option", "hidden=9", "--seed", 4)
    assert train("again", "--config", tmp_path / "first/run.json") == first
    assert train("other", "--config", tmp_path / "first", "--seed", 5)["settings"] == first["settings"] | {"seed": 5}
