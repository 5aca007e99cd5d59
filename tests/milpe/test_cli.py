import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from milpe.cli import main


def milpe(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_help_loads_no_heavy_library():
    program = "import sys, milpe.cli; print(*{'numpy', 'torch', 'cv2'} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip()


def test_the_demo_runs_the_whole_job(tmp_path):
    result = milpe("demo", "-o", tmp_path)
    assert result.exit_code == 0
    plain, wrapped = (
        json.loads(milpe("info", tmp_path / f"run-{it}", "--json").stdout) for it in ("none", "sinusoidal")
    )
    assert min(run["splits"]["test"]["auroc"] for run in (plain, wrapped)) > 0.85
    assert len((tmp_path / "results.csv").read_text().splitlines()) == len(list(tmp_path.glob("heatmaps/*"))) + 1 == 21
    assert "openvino fp32" in (tmp_path / "bench/bench.html").read_text()


def test_train_export_evaluate_and_predict(feature_manifest, tmp_path):
    run, bundle = tmp_path / "run", tmp_path / "bundle"
    assert (
        "AUROC" in milpe("train", feature_manifest, "--label", "cat", "--label", "dog", "--epochs", 2, "-o", run).stdout
    )
    assert json.loads(milpe("export", run, "-o", bundle, "--engine", "onnx", "--json").stdout)["labels"] == [
        "cat",
        "dog",
    ]
    assert "(mean)" in milpe("evaluate", bundle, feature_manifest, "-o", tmp_path / "report").stdout
    assert (tmp_path / "report/report.html").is_file()
    assert "multilabel" in milpe("info", run).stdout
    row = json.loads(milpe("predict", bundle, feature_manifest.with_name("0.npy"), "--json").stdout)
    assert list(row["probabilities"]) == ["cat", "dog"]


def test_exit_status_tells_failed_inputs_from_a_wrong_call(bundle, images):
    assert milpe("predict", bundle.folder, images[0]).exit_code == 0
    partly = milpe("predict", bundle.folder, images[0], "gone.png")
    assert (partly.exit_code, len(partly.stdout.splitlines())) == (1, 3)
    assert "1 of 2" in partly.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train gone.csv -o new", "gone.csv: no such file"),
        ("train {manifest} -o new", "no 'label' column"),
        ("train {manifest} --label stripes -o {run}", "already exists"),
        ("train {manifest} --label stripes -o new --grid 6", "rows x columns"),
        ("train {manifest} --label stripes -o new --epochs 0", "above 0"),
        ("train {manifest} --label stripes -o new --device tpu", "unknown device"),
        ("train {manifest} --label stripes -o new --extractor densnet", "such as densenet121"),
        ("train {manifest} --label stripes -o new --weights random --patch 8", "cannot take patches of 8"),
        ("train {manifest} --label stripes -o new --option depth=3", "choose from hidden"),
        ("train {manifest} --label stripes -o new --option hidden=0.5", "such as 128"),
        ("export {bundle} -o new", "not a run"),
        ("predict {run} x.png", "not a bundle"),
        ("predict {bundle} x.png --engine onnx --precision bf16", "no engine fits"),
        ("info nowhere", "neither a run nor a bundle"),
    ],
)
def test_a_wrong_call_gets_one_message_and_writes_nothing(
    manifest, run, bundle, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    result = milpe(*arguments.format(manifest=manifest, run=run.folder, bundle=bundle.folder).split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_bench_splits_a_bundle_into_stages_beside_its_baselines(bundle, tmp_path):
    result = milpe("bench", bundle.folder, "--baselines", "--device", "cpu", "--rounds", 1, "-o", tmp_path)
    assert "speed-up over each baseline" in result.stdout
    report = json.loads((tmp_path / "bench.json").read_text())
    rows = {(row["name"], row["batch_size"]): row for row in report["bundles"][0]["measurements"]}
    assert {("stock ONNX on onnxruntime", 1), ("PyTorch FP32, a patch at a time", 1)} < rows.keys()
    row = rows["onnx fp32 on cpu", 4]
    assert list(row["stages"]) == ["read", "extractor", "aggregator", "total"]
    assert all(0 < it["p50_ms"] <= it["p95_ms"] <= it["p99_ms"] for it in row["stages"].values())
    assert 30 < row["cold_start"]["peak_memory_mb"]["4"] < 400  # far below this process, which holds torch
    assert "onnxruntime" in " ".join(report["host"]["versions"])


def test_the_bench_compares_aggregators_when_given_no_bundle(tmp_path):
    result = milpe(
        "bench", "--engine", "onnx", "--device", "cpu", "--bag-size", 9, "--rounds", 1, "--json", "-o", tmp_path
    )
    assert [row["name"] for row in json.loads(result.stdout)["aggregators"]] == [
        "abmil",
        "abmil + sinusoidal",
        "abmil + modulated",
        "transmil",
    ]
    assert "aggregators alone" in (tmp_path / "bench.html").read_text()
