"""Runs that are launched in the UI and need something outside it. Each of those is a server of ours on loopback."""

import os
import threading

import pytest
from distributed import LocalCluster
from werkzeug.wrappers import Response

from corpus_assets.orchestration.server import HOST
from corpus_assets_tests.orchestration.serving import (
    eventually,
    finished_run,
    labelled,
    launch,
    materialize_all,
    nodes,
    ui,
    unsynced,
)
from corpus_assets_tests.project import documents, shard_project
from corpus_assets_tests.sources.files import json_lines
from corpus_assets_tests.sources.test_remote import S3, SECRET, served

pytestmark = pytest.mark.browser


def environment(**variables):
    """Without this machine's own credentials, endpoints and proxies."""
    theirs = [name for name in os.environ if name.startswith(("AWS_", "HF_")) or name.lower().endswith("_proxy")]
    return {name: value for name, value in os.environ.items() if name not in theirs} | variables


def test_dask_workers_do_the_work_and_a_lost_scheduler_is_named(project, page):
    shard_project(project)
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, host=HOST, scheduler_port=0, dashboard_address=None)
    address = cluster.scheduler_address
    project.write("recipe.yaml", project.path.read_text().replace("workers: 1", f"workers: {address}"))
    with cluster, ui(project) as server:
        assert materialize_all(page, server) == "SUCCESS"
        assert cluster.scheduler.n_tasks > 0
        assert launch(page, server, "verify") == "SUCCESS"
        cluster.close()
        project.jsonl("raw/more.jsonl", documents(20, seed=1))
        assert materialize_all(page, server) == "FAILURE"
        eventually(lambda: f"No Dask scheduler answers at {address}" in nodes(server)["web"]["description"])
    assert project.json("shards/asset.json")["stats"]["rows_kept"] == 300


def test_an_s3_source_is_built_and_followed_and_its_refusal_shows_no_secret(project, page):
    bucket = S3()
    bucket.put("a.jsonl", json_lines({"text": text} for text in documents(300)))
    shard_project(project).edit("web", files=bucket.url)
    with served(bucket) as address:
        settings = environment(
            AWS_ENDPOINT_URL=address,
            AWS_ACCESS_KEY_ID="not-a-real-key",
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        )
        with ui(project, env=settings) as server:
            assert materialize_all(page, server) == "SUCCESS"
            assert bucket.url in nodes(server)["web_files"]["description"]
            bucket.put("b.jsonl", json_lines({"text": text} for text in documents(20, seed=1)))
            eventually(lambda: "added: s3://corpus/raw/b.jsonl" in nodes(server)["web"]["description"])
            bucket.faults += [(403, "AccessDenied")] * 100
            assert materialize_all(page, server) == "FAILURE"
            eventually(lambda: "credentials" in nodes(server)["web"]["description"])
            assert SECRET not in nodes(server)["web"]["description"] + (project.output / ".dagster/ui/log").read_text()
            bucket.faults.clear()
            assert materialize_all(page, server) == "SUCCESS"
            eventually(lambda: not unsynced(server))
    assert project.json("shards/asset.json")["stats"]["rows_kept"] == 320


class UnhelpfulHub:
    def __init__(self):
        self.asked, self.answer = threading.Event(), threading.Event()

    def __call__(self, environ, respond):
        self.asked.set()
        self.answer.wait()
        return Response("No entry", 403)(environ, respond)


@pytest.fixture
def hub(project, tmp_path):
    project.jsonl("raw/web.jsonl", documents(50))
    project.recipe(
        web={"kind": "source", "files": "raw"},
        theirs={"kind": "tokenizer", "pretrained": "some/model"},
        shards={"kind": "token_shards", "sources": "web", "tokenizer": "theirs"},
    )
    mock = UnhelpfulHub()
    with served(mock) as address:
        mock.settings = environment(HF_ENDPOINT=address, HF_HOME=str(tmp_path / "hub"), HF_HUB_DISABLE_TELEMETRY="1")
        yield mock
        mock.answer.set()


@pytest.mark.parametrize("manner", ["refuses", "hangs"])
def test_a_hub_that_fails_the_tokenizer_leaves_the_rest_built(project, hub, page, expect, manner, tmp_path):
    if manner == "refuses":
        hub.answer.set()
    with ui(project, env=hub.settings) as server:
        assert materialize_all(page, server) == "FAILURE"
        eventually(lambda: labelled(server, "FAILED") == {"theirs"})
        assert labelled(server, "waiting") == {"shards"}
        page.goto(f"{server.url}/assets/theirs")
        expect(page.get_by_text("a gated model needs `hf auth login`")).to_be_visible()
        page.screenshot(path=tmp_path / "hub.png")
        assert ("403" if manner == "refuses" else "timed out") in nodes(server)["theirs"]["description"]
    assert project.verify("web").status == "passed"


def test_a_run_that_waits_for_the_hub_shows_its_log_live_and_can_be_terminated(project, hub, page, expect):
    with ui(project, env=hub.settings | {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}) as server:
        with project.engine():  # the run waits for this lock, so what it logs next must reach an open page
            page.goto(f"{server.url}/locations/corpus_assets/jobs/build/playground")
            page.get_by_role("button", name="Launch Run").click()
            expect(page.get_by_text("Waiting for another run")).to_be_visible()
        expect(page.get_by_text('Started execution of step "theirs_build"')).to_be_visible()
        eventually(hub.asked.is_set)
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("button", name="Terminate 1 run").click()
        assert finished_run(server, 1) == ("build", "CANCELED")
        assert project.build("web")  # the lock is free again
