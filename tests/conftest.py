import os
from pathlib import Path

import pytest

import milpe
from planted import IMAGE_OPTIONS, write_feature_bags, write_images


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
