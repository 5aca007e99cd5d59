import os
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import milpe
from milpe_runtime import Predictor, predict_files

MILPE = [sys.executable, "-m", "milpe", "-q"]


def test_what_format_1_stored_still_opens_and_gives_its_answers(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    expected = np.load(tmp_path / "expected.npy")
    model = milpe.Run.open(tmp_path / "run").load_model()
    features = model.features(tmp_path / "image.png")
    assert model.aggregate(features[None], np.ones((1, len(features)), bool)).probabilities[0] == pytest.approx(
        expected, abs=1e-5
    )
    with Predictor(tmp_path / "bundle") as predictor:
        assert list(predictor.predict(tmp_path / "image.png").probabilities.values()) == pytest.approx(
            expected, abs=1e-5
        )


def test_an_interrupted_predict_keeps_the_old_table_and_carries_on(bundle, images, tmp_path, monkeypatch):
    files, table, scored = [shutil.copy(it, tmp_path) for it in images[:9]], tmp_path / "results.csv", []

    def interrupt(result, total):
        if result.source == files[5]:
            raise KeyboardInterrupt

    with Predictor(bundle) as predictor:
        predict_files(predictor, files[:1], table)
        earlier = table.read_text()
        with pytest.raises(KeyboardInterrupt):
            predict_files(predictor, files, table, on_result=interrupt)
        assert table.read_text() == earlier
        with (tmp_path / ".results.csv.partial").open("a") as journal:
            journal.write("cut sho")
        shutil.copy(images[20], files[2])
        predict_files(predictor, files, tmp_path / "whole.csv")
        predict = predictor.predict
        monkeypatch.setattr(predictor, "predict", lambda it, **more: scored.append(str(it)) or predict(it, **more))
        predict_files(predictor, files, table)
    assert sorted(scored) == [files[2], *files[6:]]
    assert table.read_text() == (tmp_path / "whole.csv").read_text()
    assert not list(tmp_path.glob(".*"))


def test_a_full_disk_is_one_error_and_leaves_the_earlier_run_whole(feature_run, feature_manifest, tmp_path):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    run = shutil.copytree(feature_run.folder, tmp_path / "run")
    command = [*MILPE, "train", feature_manifest, "--label", "cat", "--epochs", "1", "-o", run, "--overwrite"]
    result = subprocess.run(command, preexec_fn=little_room, capture_output=True, text=True)
    assert (result.returncode, "File too large" in result.stderr, "Traceback" in result.stderr) == (2, True, False)
    assert (milpe.Run.open(run).task, list(tmp_path.iterdir())) == (feature_run.task, [run])


def test_two_processes_share_a_cache(manifest, tmp_path):
    options = "--extractor test_resnet --weights random --grid 3x2 --patch 32"
    environment = os.environ | {"MILPE_CACHE": str(tmp_path)}
    both = [subprocess.Popen([*MILPE, "extract", manifest, *options.split()], env=environment) for _ in range(2)]
    assert [it.wait() for it in both] == [0, 0]
    assert [np.load(it).shape for it in tmp_path.glob("features/*/*/*")] == [(6, 96)] * 120


def test_workers_end_when_their_command_is_killed():
    script = """
import os, time
from milpe.workers import run_jobs
for _ in run_jobs(time.sleep, [0, 600], 2):
    os.kill(os.getpid(), 9)
"""
    # The pipe stays open, and the call waits, for as long as any worker lives.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == -9
