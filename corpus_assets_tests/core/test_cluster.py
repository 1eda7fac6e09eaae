"""A real scheduler and real workers, on loopback."""

import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client

from corpus_assets.core.parallel import cluster, workers
from corpus_assets_tests.project import Project, documents, shard_project

DASK = [sys.executable, "-m", "dask"]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def running(*arguments):
    with subprocess.Popen([*DASK, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def dask():
    address = free_address()
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(running("scheduler", *common, "--port", address.rpartition(":")[2]))
        processes = [
            stack.enter_context(running("worker", address, *common, "--no-nanny", "--nthreads", "2")) for _ in range(2)
        ]
        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield address, client, processes


def on_cluster(project, address):
    for part in range(12):
        project.jsonl(f"raw/{part}.jsonl", documents(100, seed=part + 1))
    shard_project(project, shard_tokens=6400)
    local = Project(shutil.copytree(project.root, project.root.parent / "local"))
    project.write("recipe.yaml", project.path.read_text().replace("workers: 1", f"workers: {address}"))
    return local


def test_a_worker_of_another_version_is_named(project, dask, monkeypatch):
    on_cluster(project, dask[0])
    versions = cluster.versions() | {"corpus-assets": "0.0.1"}
    monkeypatch.setattr(cluster, "versions", lambda: versions)
    message = project.error()
    assert any(f"Worker {address} " in message for address in dask[1].nthreads())
    assert "not 0.0.1" in message


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_files_is_named(project, dask):
    on_cluster(project, dask[0])
    # Each process resolves this path in its own way, as each machine does with a disk of its own.
    project.write("recipe.yaml", project.path.read_text() + "output: /proc/self/cwd/build\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root)
        assert "cannot see /proc/self/cwd/build" in project.error()


def test_no_scheduler(project, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    on_cluster(project, free_address())
    assert "No Dask scheduler answers" in project.error()


def test_the_bytes_are_those_of_a_local_build_even_if_a_worker_is_killed(project, dask, monkeypatch):
    address, client, processes = dask
    expected = {name: outcome.sha256 for name, outcome in on_cluster(project, address).build().items()}
    monkeypatch.setattr(workers, "BUNDLE_COST", 1)
    assert {name: outcome.sha256 for name, outcome in project.build().items()} == expected
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    shutil.rmtree(project.output)
    project.progress = lambda label, done, total: label == "tokenizing" and done and processes[0].kill()
    assert {name: outcome.sha256 for name, outcome in project.build().items()} == expected
    assert len(client.nthreads()) == 1
