import subprocess
import sys

import pytest
from safetensors.torch import load_file

import milpe
from milpe.training import pretraining
from milpe.training.checkpoint import Checkpoint
from planted import IMAGE_OPTIONS

OPTIONS = IMAGE_OPTIONS | {"epochs": 1, "batch_size": 48}


def test_an_interrupted_run_ends_with_the_same_weights_and_train_takes_them(manifest, run, tmp_path, monkeypatch):
    whole = milpe.pretrain(manifest, tmp_path / "whole.safetensors", **OPTIONS)
    save = Checkpoint.save

    def save_and_stop(self, steps):
        save(self, steps)
        if steps == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(pretraining, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    resumed = tmp_path / "resumed.safetensors"
    with pytest.raises(KeyboardInterrupt):
        milpe.pretrain(manifest, resumed, **OPTIONS)
    with pytest.raises(milpe.MilpeError, match="other data or settings"):
        milpe.pretrain(manifest, resumed, seed=1, **OPTIONS)
    assert milpe.pretrain(manifest, resumed, **OPTIONS).read_bytes() == whole.read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))

    trained = milpe.train(manifest, tmp_path / "run", **IMAGE_OPTIONS | {"weights": str(whole), "epochs": 1})
    stems = [it.load_model().extractor.backbone.state_dict()["conv1.0.weight"] for it in (trained, run)]
    assert stems[0].equal(load_file(whole)["conv1.0.weight"])
    assert not stems[0].equal(stems[1])


def test_it_runs_under_torchrun(manifest, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    options = "--label stripes --extractor mnist --grid 3x2 --patch 32 --epochs 1 --batch-size 48 --device cpu"
    subprocess.run([*torchrun, "-m", "milpe", "pretrain", manifest, *options.split()], cwd=tmp_path, check=True)
    assert all(it.isfinite().all() for it in load_file(tmp_path / "extractor.safetensors").values())
