import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import milpe
from milpe_export import FidelityError, exporter, verification
from milpe_export.verification import faults
from milpe_runtime import MilpeError, Predictor, engines
from milpe_runtime.bundle import Fidelity
from milpe_runtime.engines.protocol import Variant
from planted import random_head

BF16 = Variant("openvino", "bf16")
needs_bf16 = pytest.mark.skipif(not engines.is_available(BF16), reason="this CPU has no BF16")


def test_the_documented_program_runs_a_bundle_without_milpe(bundle, images, tmp_path):
    page = (Path(__file__).parents[2] / "docs/bundles.md").read_text()
    program = page.split("```python\n")[1].split("```")[0] + "\nimport sys; assert 'milpe_runtime' not in sys.modules"
    shutil.copytree(bundle.folder, tmp_path / "bundle")
    shutil.copy(images[3], tmp_path / "chest.png")
    printed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True).stdout
    with Predictor(bundle, precision="fp32") as predictor:
        assert json.loads(printed) == pytest.approx(predictor.predict(images[3]).probabilities, abs=1e-5)


def test_a_bundle_holds_no_path_patient_or_pickle(bundle):
    for path in bundle.folder.iterdir():
        content = path.read_bytes()
        assert path.suffix in (".json", ".onnx", ".npz")
        for secret in (
            "secret-hospital",
            "MRN00",
            "001.png",
            sys.prefix,
            "site-packages",
            str(Path(milpe.__file__).parent),
        ):
            assert secret.encode() not in content, (path.name, secret)


def test_the_figures_are_stored_and_the_fastest_that_passed_runs(bundle):
    for check in bundle.checks:
        assert check.fidelity.bags >= 10
        assert check.variant.precision != "fp32" or check.fidelity.max_difference <= 1e-4
    with Predictor(bundle.folder) as predictor:
        assert predictor.variant == min((it for it in bundle.checks if it.passed), key=lambda it: it.seconds).variant


@pytest.mark.parametrize(
    ("precision", "figures", "broken"),
    [
        ("bf16", (0.01, 0.05, 0.005, 0.2), 0),
        ("bf16", (0.011, 0.05, -0.1, 0), 1),
        ("bf16", (0.011, 0.051, 0.006, 0), 3),
        ("fp32", (0, 1e-4, 0, 1e-4), 0),
        ("fp32", (0, 2e-4, 0, 2e-4), 2),
    ],
)
def test_the_limits(precision, figures, broken):
    assert len(faults(precision, Fidelity(1, *figures))) == broken


@needs_bf16
def test_a_precision_that_fails_is_an_error_if_named_and_passed_over_if_not(run, tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "MAX_DIFFERENCE", 0)
    with pytest.raises(FidelityError, match=r"bf16.*max \|Δp\|"):
        milpe.export(run, tmp_path / "named", precision="bf16")
    assert not list(tmp_path.iterdir())
    bundle = milpe.export(run, tmp_path / "auto")
    assert {variant.precision for variant in bundle.verified} == {"fp32"}


@needs_bf16
def test_an_fp32_engine_stands_in_for_pytorch_past_its_share(run, tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "_PYTORCH_PIXELS", 4 * 6 * 32**2)
    bundle = milpe.export(run, tmp_path / "bundle", engine="openvino", check_bags=12)
    assert {(check.variant.precision, check.fidelity.bags) for check in bundle.checks} >= {("fp32", 4), ("bf16", 12)}


def test_a_wrong_graph_gives_no_bundle(feature_run, tmp_path, monkeypatch):
    write = exporter.write_aggregator
    monkeypatch.setattr(exporter, "write_aggregator", lambda _, *rest: write(random_head("abmil", "none", 10), *rest))
    with pytest.raises(FidelityError):
        milpe.export(feature_run, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_moved_data_is_named_and_can_be_pointed_to(feature_manifest, tmp_path):
    here = shutil.copytree(feature_manifest.parent, tmp_path / "here")
    run = milpe.train(here / "bags.csv", tmp_path / "run", labels="cat", epochs=1)
    there = here.rename(tmp_path / "there")
    with pytest.raises(MilpeError, match="--data"):
        milpe.export(run, tmp_path / "bundle")
    assert milpe.export(run, tmp_path / "bundle", data=there, engine="onnx").labels == ["cat"]
