"""A real Ray cluster of two nodes, on loopback."""

import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import milpe
from milpe.cli import main
from milpe.cluster import map_on_cluster
from orthanc_host import own_network
from planted import IMAGE_OPTIONS

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def address():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**27}
    with own_network():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        yield cluster.address
        ray.shutdown()
        cluster.shutdown()


def test_a_killed_worker_loses_and_doubles_nothing(address, tmp_path):
    def square(number):
        if number == 13 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), 9)
        return number**2, ray.get_runtime_context().get_node_id()

    squares, nodes = zip(*map_on_cluster(address, square, range(200), 4), strict=True)
    assert squares == tuple(number**2 for number in range(200))
    assert ((tmp_path / "killed").exists(), len(set(nodes))) == (True, 2)


def test_predict_gives_the_single_process_results(address, bundle, images, monkeypatch):
    monkeypatch.chdir(images[0].parent)
    command = ["predict", str(bundle.folder), *(it.name for it in images[:30]), "gone.png"]
    alone, spread = (CliRunner().invoke(main, command + more) for more in ([], ["--ray", address]))
    assert (spread.exit_code, spread.stdout) == (1, alone.stdout)


def test_extract_and_compare_give_the_single_process_results(address, manifest, tmp_path, monkeypatch):
    def compare(cache, **more):
        monkeypatch.setenv("MILPE_CACHE", str(tmp_path / cache))
        (row,) = milpe.compare(manifest, models=["abmil"], positions=[], epochs=2, **IMAGE_OPTIONS, **more)["rows"]
        return row["auroc"], [np.load(it).tobytes() for it in sorted(Path(tmp_path, cache, "features").rglob("*.npy"))]

    assert compare("spread", ray=address) == compare("alone")
