"""The buffer, stream and graph code, on the fake and, where there is a GPU, on real CUDA without TensorRT."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import runtime

from milpe_runtime import EngineError, Recipe
from milpe_runtime.arrays import pad_bags
from milpe_runtime.engines.cuda.api import call
from milpe_runtime.engines.cuda.lane import CudaLane
from milpe_runtime.engines.gpu import LaneEngine
from milpe_runtime.engines.onnx_cpu import cpu_session
from milpe_runtime.engines.onnx_cuda import OnnxProgram
from milpe_runtime.engines.protocol import ModelFiles
from milpe_runtime.known_answers import KnownAnswers

# A patch's 64 bytes are its 16 features, and an image's 32 features are its outputs.
FILES = ModelFiles(Path(), Recipe(1, 2, 8), feature_width=16, outputs=32)


class Copy:
    """A program that needs no kernel: each output is the start of the first input."""

    def bind(self, inputs, outputs):
        self.source, self.outputs = next(iter(inputs.values())), outputs

    def enqueue(self, stream):
        for output in self.outputs.values():
            size = 4 * math.prod(output.shape)
            kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToDevice
            call("cudaMemcpyAsync", output.address, self.source.address, size, kind, stream.handle)

    def close(self):
        pass


def copying_engine():
    return LaneEngine(FILES, lambda _: CudaLane(FILES, 0, Copy(), Copy(), use_graphs=True), threads=1)


def noise(count, seed=0):
    return list(np.random.default_rng(seed).integers(100, size=(count, 2, 1, 8, 8), dtype=np.uint8))


def assert_scores(engine, batch):
    assert engine.score(batch).probabilities.tobytes() == np.stack(batch).tobytes()


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def engine(request):
    if request.param == "fake":
        request.getfixturevalue("fake_cuda")
    with closing(copying_engine()) as opened:
        yield opened


def test_any_mix_of_calls_gets_its_own_bytes_back(engine):
    random = np.random.default_rng(0)
    for seed, kind in enumerate(random.integers(3, size=25).repeat(3)):
        batch = noise(random.integers(1, 80), seed)
        if kind == 0:
            assert_scores(engine, batch)
        elif kind == 1:
            assert engine.extract(np.concatenate(batch)).tobytes() == np.stack(batch).tobytes()
        else:
            bag = random.random((random.integers(2, 3000), 16), np.float32)
            assert (engine.aggregate(*pad_bags([bag])).attention[0] == bag.ravel()[: len(bag)]).all()


def test_repeated_work_is_replayed_as_a_graph_and_timed_by_events(engine):
    seconds = [engine.stopwatch(lambda seed=seed: assert_scores(engine, noise(3, seed))) for seed in range(3)]
    assert any(lane.stream.replays for lane in engine._lanes)
    assert all(0 < it < 1 for it in seconds)


def test_threads_never_share_a_buffer(engine):
    with ThreadPoolExecutor(8) as pool:
        batches = [noise(5, seed) for seed in range(200)]
        results = list(pool.map(engine.score, batches))
    assert [it.probabilities.tobytes() for it in results] == [np.stack(it).tobytes() for it in batches]


def test_strided_input_is_right_and_a_wrong_type_or_shape_is_refused(engine):
    (image,) = noise(1)
    assert_scores(engine, [image[::-1].transpose(0, 1, 3, 2)])
    for wrong in (image.astype(np.int16), image[..., :1], image[:1]):
        with pytest.raises(EngineError, match="patches"):
            engine.score([wrong])
    with pytest.raises(EngineError, match="fit neither"):
        engine.aggregate(np.zeros((1, 4, 1), np.float32), np.ones((1, 4), bool))


@pytest.mark.gpu
def test_closing_returns_the_devices_memory():
    def free_after_use():
        with closing(copying_engine()) as engine:
            engine.aggregate(*pad_bags([np.ones((400_000, 16), np.float32)]))
        return call("cudaMemGetInfo")[0]

    first = free_after_use()
    assert [free_after_use() for _ in range(10)][-1] > first - 2**24


def test_a_steady_call_allocates_nothing_and_keeps_features_on_the_device(fake_cuda):
    with closing(copying_engine()) as engine:
        assert_scores(engine, noise(1))
        assert fake_cuda.calls.count("cudaMemcpyAsync") == 2 + 3 + 2  # in, the programs' own, out
        assert_scores(engine, noise(1))
        fake_cuda.calls.clear()
        assert_scores(engine, noise(2))
        assert [it for it in fake_cuda.calls if "Event" not in it and "Device" not in it] == [
            "cudaGraphLaunch",
            "cudaStreamSynchronize",
        ]
    assert not fake_cuda.live
    with pytest.raises(EngineError, match="closed"):
        engine.score(noise(1))


def test_whichever_call_fails_the_answer_is_right_or_an_error_and_nothing_leaks(fake_cuda):
    def job():
        fake_cuda.calls.clear()
        with closing(copying_engine()) as engine:
            for seed in range(3):
                assert_scores(engine, noise(2, seed))

    job()
    survived = set()
    for index, name in enumerate(list(fake_cuda.calls)):
        if "Free" in name or "Destroy" in name or name == "cudaStreamSynchronize":
            continue
        fake_cuda.fail = lambda _, index=index: len(fake_cuda.calls) == index + 1
        try:
            job()
            survived.add(name)
        except EngineError as error:
            assert name in str(error)  # noqa: PT017
        assert not fake_cuda.live or name in ("cudaGetDevice", "cudaSetDevice")
        fake_cuda.live.clear()
    # Only a failed capture is survived, by running without a graph.
    assert survived == {"cudaStreamEndCapture", "cudaGraphInstantiate", "cudaMemcpyAsync"}


def test_io_binding_gives_the_known_answers_on_onnxruntimes_cpu_provider(fake_cuda, bundle, images):
    def open_lane(_):
        sessions = (cpu_session(bundle.folder / f"{it}.onnx", 1) for it in ("extractor", "aggregator"))
        return CudaLane(bundle.files, 0, *(OnnxProgram(it, "cpu", 0) for it in sessions), use_graphs=False)

    with closing(LaneEngine(bundle.files, open_lane, 1)) as engine:
        KnownAnswers.load(bundle.folder).check(engine)
        patches = [bundle.recipe.patches(path) for path in images[:3]]
        in_two_steps = engine.aggregate(*pad_bags([engine.extract(it) for it in patches]))
        assert engine.score(patches).probabilities == pytest.approx(in_two_steps.probabilities, abs=1e-6)
