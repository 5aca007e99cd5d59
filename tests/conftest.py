import logging
import os
from functools import cache
from pathlib import Path

import pytest

import milpe
from milpe_export.graphs import write_aggregator, write_extractor
from milpe_runtime import Recipe
from milpe_runtime.bench.host import describe_host
from planted import IMAGE_OPTIONS, random_extractor, random_head, write_feature_bags, write_images


@cache
def has_gpu():
    return bool(describe_host()["gpus"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("there is no NVIDIA GPU")
    if item.get_closest_marker("no_gpu") and has_gpu():
        pytest.skip("it is about a host without a GPU")


@pytest.fixture
def fake_cuda(monkeypatch):
    from fake_cuda import FakeCuda

    if has_gpu():
        pytest.skip("the fake's handles must not reach a real driver")
    return FakeCuda(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["MILPE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("MILPE_TEST_DATA", "missing"))
    if not folder.is_dir():
        pytest.skip("MILPE_TEST_DATA does not name the folder of real test data")
    return folder


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("secret-hospital"))


@pytest.fixture(scope="session")
def images(manifest):
    return sorted(manifest.parent.glob("images/*.png"))


@pytest.fixture(scope="session")
def run(manifest, tmp_path_factory):
    return milpe.train(manifest, tmp_path_factory.mktemp("run"), **IMAGE_OPTIONS)


@pytest.fixture(scope="session")
def bundle(run, tmp_path_factory):
    return milpe.export(run, tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="session")
def feature_manifest(tmp_path_factory):
    return write_feature_bags(tmp_path_factory.mktemp("bags"))


@pytest.fixture(scope="session")
def feature_run(feature_manifest, tmp_path_factory):
    return milpe.train(feature_manifest, tmp_path_factory.mktemp("feature-run"), labels="kind", epochs=60)


@pytest.fixture(scope="session")
def feature_bundle(feature_run, tmp_path_factory):
    return milpe.export(feature_run, tmp_path_factory.mktemp("feature-bundle"))


@pytest.fixture(scope="session")
def exported_head(tmp_path_factory):
    @cache
    def export(model, position):
        head, folder = random_head(model, position), tmp_path_factory.mktemp(model)
        write_aggregator(head, 24, folder)
        return head, folder

    return export


@pytest.fixture(scope="session")
def exported_extractor(tmp_path_factory):
    @cache
    def export(name, channels=1):
        recipe, folder = Recipe(1, 1, 48, channels), tmp_path_factory.mktemp(name)
        write_extractor(extractor := random_extractor(name, recipe), recipe, folder)
        return extractor, recipe, folder

    return lambda name, channels=1: export(name, channels)


@pytest.fixture
def trt_warnings(caplog, monkeypatch):
    """What TensorRT has logged as a warning or an error."""
    from milpe_runtime.engines.trt.library import load_library

    monkeypatch.setattr(logging.getLogger("milpe_runtime"), "propagate", True)
    return lambda: [*load_library().errors, *(it.message for it in caplog.records if it.levelno >= logging.WARNING)]
