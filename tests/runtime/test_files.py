import csv
import shutil

import h5py
import numpy as np
import pytest
import torch

from milpe_runtime import InputError, MilpeError, Predictor, predict_files
from milpe_runtime.feature_files import read_features
from milpe_runtime.inputs import find_inputs
from milpe_runtime.storage import new_folder

BAG = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def predictor(bundle):
    with Predictor(bundle) as opened:
        yield opened


def test_folders_give_their_images_in_order(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    wanted = ["1.2.840.113", "IM0001", "a.PNG", "odd.bin", "sub/b.dcm"]
    for name in [*wanted, "labels.csv", "DICOMDIR", "._a.png", "a.PNG.heatmap.png"]:
        (tmp_path / name).write_bytes(bytes(128) + b"DICM" if name == "odd.bin" else b"x")
    assert find_inputs([tmp_path]) == [tmp_path / name for name in wanted]


def test_results_keep_names_as_text_and_heat_maps_apart(predictor, images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", "a/x.png", "b/x.png", "b/x.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(images[0], name)
    assert predict_files(predictor, [*names, "@gone.png"], "results.csv", "maps") == 1
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == ["'=1+1.png", *names[1:], "'@gone.png"]
    assert rows[-1] == {"path": "'@gone.png", "stripes": "", "error": "'@gone.png: No such file or directory"}
    assert all((tmp_path / f"maps/{name}.heatmap.png").is_file() for name in names)


def test_results_replace_earlier_results_and_nothing_else(predictor, images, manifest, tmp_path):
    for _ in range(2):
        predict_files(predictor, images[:1], tmp_path / "results.csv")
    labels = shutil.copy(manifest, tmp_path)
    with pytest.raises(MilpeError, match="not a table of results"):
        predict_files(predictor, images[:1], labels)
    assert (tmp_path / "labels.csv").read_bytes() == manifest.read_bytes()


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write(text, overwrite=False, fail=False):
        with new_folder(tmp_path / "out", "mark", overwrite) as draft:
            (draft / "mark").write_text(text)
            if fail:
                raise KeyboardInterrupt

    write("first")
    with pytest.raises(MilpeError, match="--overwrite"):
        write("second")
    with pytest.raises(KeyboardInterrupt):
        write("third", overwrite=True, fail=True)
    assert (tmp_path / "out/mark").read_text() == "first"
    write("fourth", overwrite=True)
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["fourth"]
    with pytest.raises(MilpeError, match="will not be replaced"), new_folder(tmp_path, "mark", overwrite=True):
        pass


def test_each_feature_format_gives_the_same_bag(tmp_path):
    np.save(tmp_path / "bag.npy", BAG.astype(np.float64))
    np.savez(tmp_path / "bag.npz", coords=BAG * 0, features=BAG)
    torch.save(torch.from_numpy(BAG).half(), tmp_path / "bag.pt")
    with h5py.File(tmp_path / "bag.h5", "w") as file:
        file.update(features=BAG, coords=BAG * 0)
    assert [read_features(path).tolist() for path in tmp_path.iterdir()] == [BAG.tolist()] * 4


def test_pickled_objects_are_not_loaded(tmp_path):
    np.save(tmp_path / "bag.npy", np.array([[print]], object))
    torch.save(tmp_path, tmp_path / "bag.pt")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="plain numbers"):
            read_features(path)
