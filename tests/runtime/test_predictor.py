import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from milpe_runtime import BundleError, EngineError, InputError, MilpeError, Predictor
from milpe_runtime.arrays import pad_bags
from milpe_runtime.batching import Batcher
from milpe_runtime.known_answers import KnownAnswers


@pytest.fixture(scope="module", params=["onnx", "openvino"])
def predictor(request, bundle):
    with Predictor(bundle.folder, engine=request.param, precision="fp32", device="cpu") as opened:
        yield opened


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle.folder, tmp_path / "copy")


def test_it_gives_the_pytorch_models_answer_for_each_kind_of_input(predictor, run, images):
    model = run.load_model()
    expected = model.aggregate(*pad_bags([model.features(images[1])]))
    for source in (images[1], str(images[1]), images[1].read_bytes(), cv2.imread(str(images[1]))):
        result = predictor.predict(source)
        assert result.probabilities["stripes"] == pytest.approx(expected.probabilities.item(), abs=1e-4)
        assert result.attention == pytest.approx(expected.attention.reshape(3, 2), abs=1e-4)
        assert result.positive == {"stripes": True}


def test_an_answer_depends_on_its_own_image_only(predictor, images):
    alone = [predictor.predict(path).probabilities for path in images]
    assert [result.probabilities for result in predictor.predict_many(images[::-1])] == alone[::-1]
    with ThreadPoolExecutor(8) as pool:
        assert [result.probabilities for result in pool.map(predictor.predict, images)] == alone


def test_a_bad_file_fails_alone(predictor, images):
    good, bad, also_good = predictor.predict_many([images[0], "gone.png", images[1]])
    assert (bad.error, bad.probabilities) == ("gone.png: No such file or directory", {})
    assert good.probabilities["stripes"] < also_good.probabilities["stripes"]
    with pytest.raises(InputError, match=r"gone\.png"):
        predictor.predict("gone.png")


def test_an_endless_stream_is_read_only_a_little_ahead(predictor, images):
    taken = itertools.count()
    results = predictor.predict_many(images[0] for _ in taken)
    assert len(list(itertools.islice(results, 50))) == 50
    assert next(taken) <= 50 + 2 * predictor.engine.concurrency


def test_a_closed_predictor_refuses(bundle, images):
    with Predictor(bundle) as predictor:
        predictor.close()
    with pytest.raises(MilpeError, match="closed"):
        predictor.predict(images[0])


def test_prediction_imports_no_torch_and_opens_no_socket(bundle, images):
    program = f"""
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print("network"))
from milpe.cli import main
main(["-q", "predict", {str(bundle.folder)!r}, {str(images[0])!r}], standalone_mode=False)
assert "torch" not in sys.modules
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert [line.split(",")[0] for line in output.splitlines()] == ["path", str(images[0])]


def test_ready_features_of_any_length_are_scored(feature_bundle):
    bag = np.zeros((2000, 10))
    bag[1500, 1] = 9
    with Predictor(feature_bundle) as predictor:
        result = predictor.predict(bag)
        assert sum(result.probabilities.values()) == pytest.approx(1)
        assert result.attention.argmax() == 1500
        for bad, cause in ((bag[:, :9], "9 wide"), (bag * np.nan, "NaN"), (bag[:0], "not empty")):
            with pytest.raises(InputError, match=cause):
                predictor.predict(bad)


@pytest.mark.parametrize("name", ["bundle.json", "extractor.onnx", "aggregator.onnx", "known_answers.npz"])
def test_a_damaged_bundle_is_refused_by_name(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(BundleError, match=f"{name}.*damaged"):
        Predictor(copy)
    (copy / name).unlink()
    with pytest.raises(BundleError, match=name):
        Predictor(copy)


@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": 99}, "version 99, newer"), ({"labels": ["x"]}, "edited")]
)
def test_a_newer_or_edited_description_is_refused(copy, change, cause):
    path = copy / "bundle.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BundleError, match=cause):
        Predictor(copy)


def test_only_a_verified_precision_runs(bundle):
    exact_only = replace(bundle, checks=[replace(it, passed=it.variant.precision == "fp32") for it in bundle.checks])
    with Predictor(exact_only, engine="openvino") as predictor:
        assert predictor.variant.precision == "fp32"
    with pytest.raises(EngineError, match="bf16 was not verified"):
        Predictor(exact_only, precision="bf16")


def test_an_engine_that_misses_the_known_answers_is_not_used(bundle, copy):
    answers = KnownAnswers.load(copy)
    replace(answers, features=answers.features * 1.5).save(copy)
    with pytest.raises(EngineError, match="off the bundle's known answers"):
        Predictor(replace(bundle, folder=copy))


def test_concurrent_calls_share_batches_and_get_their_own_results():
    sizes, barrier = [], threading.Barrier(8)

    def run(batch):
        sizes.append(len(batch))
        return [-item for item in batch]

    def prepare(item):
        barrier.wait()
        return item

    batcher = Batcher(run, size=4, lanes=1, max_delay=30)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda item: batcher.submit(lambda: prepare(item)), range(8))) == [-it for it in range(8)]
    assert sizes == [4, 4]


def test_a_call_waits_neither_when_alone_nor_long_for_a_slow_neighbour():
    assert Batcher(list, size=4, lanes=1, max_delay=1e6).submit(lambda: 1) == 1
    batcher, done = Batcher(list, size=4, lanes=1, max_delay=0.01), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(batcher.submit, done.wait)
        time.sleep(0.05)
        assert batcher.submit(lambda: 2) == 2
        done.set()
        assert slow.result() is True


def test_a_failed_batch_fails_every_caller():
    batcher, barrier = Batcher(lambda batch: 1 / 0, size=3, lanes=1, max_delay=30), threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(batcher.submit, barrier.wait) for _ in range(3)]
    assert [type(call.exception()) for call in calls] == [ZeroDivisionError] * 3
