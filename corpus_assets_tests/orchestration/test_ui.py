"""The real webserver and daemon, and Chromium."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from corpus_assets.orchestration.instance import open_instance
from corpus_assets.orchestration.server import HOST
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.orchestration.serving import (
    eventually,
    finished_run,
    launch,
    materialize_all,
    runs,
    started,
    ui,
)
from corpus_assets_tests.project import documents, shard_project

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def demo(project):
    shutil.copytree(CHECKOUT / "data", project.root, ignore=shutil.ignore_patterns("build", "raw"))
    subprocess.run([sys.executable, project.root / "make_samples.py"], check=True)
    return project


@pytest.mark.browser
@pytest.mark.parametrize("door", ["corpus-assets ui", "dagster dev"])
def test_materialize_the_demo_then_damage_a_shard_and_run_one_check(demo, page, expect, door, tmp_path):
    if door == "dagster dev":
        for name in ("workspace.yaml", "dagster.yaml"):  # it makes a temporary instance in its working directory
            shutil.copy(CHECKOUT / name, tmp_path)
        environment = os.environ | {"CORPUS_ASSETS_RECIPE": str(demo.path)}
        command = [sys.executable, "-m", "dagster", "dev"]
        serving = started(command, tmp_path / "log", cwd=tmp_path, env=environment)
    else:
        serving = ui(demo)
    with serving as server:
        assert materialize_all(page, server) == "SUCCESS"
        page.keyboard.press("Alt+e")
        expect(page.locator("svg").get_by_text("shards", exact=True).first).to_be_visible()
        page.screenshot(path=tmp_path / "graph.png")

        manifest = demo.json("shards/asset.json")
        page.goto(f"{server.url}/assets/shards")
        expect(page.get_by_text(manifest["sha256"]).first).to_be_attached()
        page.screenshot(path=tmp_path / "asset.png")
        page.get_by_role("tab", name="Checks").click()
        expect(page.get_by_text("Succeeded", exact=True)).to_have_count(len(manifest["checks"]))

        with open(demo.output / "shards/train-00000.bin", "r+b") as shard:
            shard.write(b"\xff\xff")
        page.get_by_text("files_match_manifest").first.click(force=True)
        expect(page.get_by_text("Every file has the size and sha256")).to_be_visible()
        page.get_by_role("button", name=re.compile("Execute$")).click()
        assert finished_run(server, 2)[1] == "FAILURE"
        page.reload()
        expect(page.get_by_text("train-00000.bin has another sha256").first).to_be_visible()
        expect(page.get_by_text("Succeeded", exact=True)).to_have_count(len(manifest["checks"]) - 1)
        page.screenshot(path=tmp_path / "check.png")

        page.goto(f"{server.url}/assets/report")
        expect(page.get_by_text("train-00000.bin has another sha256").first).to_be_visible()
        page.screenshot(path=tmp_path / "report-asset.png")
    page.goto((demo.output / "report.html").as_uri())
    expect(page.get_by_role("heading", level=1)).to_have_text("shards failed")
    page.screenshot(path=tmp_path / "report.png")


@pytest.mark.browser
def test_the_verify_jobs_own_button_finds_a_damaged_shard(project, page, expect, tmp_path):
    assert shard_project(project).cli("build").returncode == 0
    with open(project.output / "shards/train-00000.bin", "r+b") as shard:
        shard.write(b"\xff\xff")
    with ui(project) as server:
        assert launch(page, server, "verify") == "FAILURE"
        page.screenshot(path=tmp_path / "run.png")
        page.goto(f"{server.url}/assets/shards?view=checks")
        page.get_by_text("files_match_manifest").first.click(force=True)
        expect(page.get_by_text("train-00000.bin has another sha256").first).to_be_visible()
        page.screenshot(path=tmp_path / "checks.png")


@pytest.mark.browser
def test_the_daemon_takes_up_an_edited_recipe_and_changed_files(project):
    shard_project(project).jsonl("raw/old.jsonl", documents(10, seed=1))
    assert project.cli("build").returncode == 0
    with ui(project, stop=signal.SIGTERM) as server:
        assert runs(server) == [("build", "SUCCESS")]  # the command line's
        family = psutil.Process(server.process.pid).children(recursive=True)
        listening = [each.laddr for child in family for each in child.net_connections() if each.status == "LISTEN"]
        assert listening == [(HOST, server.port)]

        (project.root / "raw/old.jsonl").unlink()
        project.jsonl("raw/web.jsonl", documents(290))
        project.jsonl("raw/new.jsonl", documents(25, seed=2))
        project.write("recipe.yaml", 'schedule: "* * * * *"\nverify_schedule: "* * * * *"\n' + project.path.read_text())
        eventually(lambda: runs(server).count(("build", "SUCCESS")) > 1 and ("verify", "SUCCESS") in runs(server))
    assert server.process.returncode == 0
    assert project.json("shards/asset.json")["stats"]["rows_kept"] == 315
    assert list(project.json("web/asset.json")["fingerprint"]["outside"]) == ["raw/new.jsonl", "raw/web.jsonl"]
    assert "added: raw/new.jsonl" in (project.output / "report.html").read_text()


@pytest.mark.browser
def test_killing_the_command_stops_dagster_and_its_run(project):
    mutation = """mutation { launchRun(executionParams: {selector: {
        repositoryLocationName: "corpus_assets", repositoryName: "__repository__", jobName: "build"
    }}) { __typename } }"""
    shard_project(project).output.mkdir()
    with FileLock(project.output / ".lock"), ui(project, stop=signal.SIGKILL) as server:
        server.query(mutation)
        eventually(lambda: runs(server) == [("build", "STARTED")])
    with open_instance(load_recipe(project.path)) as instance:
        assert [run.is_finished for run in instance.get_runs()] == [True]


def test_a_port_in_use_is_refused(project):
    with socket.create_server((HOST, 0)) as taken:
        result = shard_project(project).cli("ui", "--port", str(taken.getsockname()[1]))
    assert result.returncode == 2
    assert "give another --port" in result.stderr
