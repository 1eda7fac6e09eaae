import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from filelock import FileLock

from corpus_assets.cli.terminal import print_outcomes
from corpus_assets.core.engine import Outcome
from corpus_assets.orchestration.instance import open_instance
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.project import COMMAND, Project, documents, shard_project


def statuses(result):
    return {name: asset["status"] for name, asset in json.loads(result.stdout)["assets"].items()}


def run_statuses(project):
    with open_instance(load_recipe(project.path)) as instance:
        return [run.status.name for run in instance.get_runs()]


def patched(code, *arguments):
    """The command line, after `code` has had the chance to replace `Engine.build`."""
    start = "from corpus_assets.core.engine import Engine\nbuild = Engine.build\n"
    script = f"{start}{code}\nfrom corpus_assets.cli.app import main\nmain()"
    return [sys.executable, "-c", script, *map(str, arguments)]


def test_build_status_verify_and_show(project, tmp_path):
    shard_project(project)
    assert set(statuses(project.cli("status", "--json")).values()) == {"missing"}
    assert not project.output.exists()
    built = project.cli("build", "bpe", "--json")
    assert (built.returncode, statuses(built)) == (0, {"web": "built", "bpe": "built"})
    assert json.loads(built.stdout)["assets"]["web"].keys() >= {"status", "sha256", "stats", "work", "checks"}

    moved = Project(shutil.move(project.root, tmp_path / "moved ?#%20 here"))
    table = moved.cli("build").stdout
    rows = [line.split()[:2] for line in table.splitlines()[1:]]
    assert rows == [["web", "reused"], ["bpe", "reused"], ["shards", "built"]]
    assert moved.json("shards/asset.json")["sha256"][:12] in table
    assert run_statuses(moved) == ["SUCCESS", "SUCCESS"]
    assert not project.root.exists()
    assert [path.name for path in tmp_path.iterdir()] == [moved.root.name]  # Dagster would cut the path at the `?`
    assert "<|eos|>⟧" in moved.cli("show", "shards", "1").stdout

    (moved.output / "shards/train-00000.bin").write_bytes(b"")
    verified = moved.cli("verify", "--json")
    assert (verified.returncode, statuses(verified)) == (1, {"web": "passed", "bpe": "passed", "shards": "failed"})
    assert "<h1>shards failed</h1>" in (moved.output / "report.html").read_text()


def test_a_terminal_that_is_not_utf_8_gets_escapes(project, monkeypatch):
    shard_project(project).build()
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"<|eos|>\u27e7" in project.cli("show", "shards").stdout


def test_a_long_name_leaves_room_for_the_reasons(monkeypatch, capsys):
    for key, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(key, value)
    print_outcomes({"long_" * 9: Outcome("stale", "0" * 64, reasons=["seed changed"])}, as_json=False)
    table = capsys.readouterr().out
    assert "seed changed" in table
    assert "…" not in table


def test_an_error_names_its_asset_once(project):
    assert "error web has not been built" in shard_project(project).cli("verify").stderr


def test_a_failure_blocks_only_what_depends_on_it(project):
    shard_project(project)
    project.write("raw/\x1b[31mbad.jsonl", '{"text": "fine"}\n{broken\n')
    project.jsonl("other/rows.jsonl", documents(10))
    project.edit("other", kind="source", files="other")
    result = project.cli("build", "--json")
    assert result.returncode == 1
    assert statuses(result) == {"web": "failed", "other": "built", "bpe": "blocked", "shards": "blocked"}
    assert json.loads(result.stdout)["assets"]["shards"]["reasons"] == ["web failed"]
    assert "bad.jsonl line 2" in result.stderr
    assert "Traceback" not in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    assert "bad.jsonl line 2" in (project.output / "report.html").read_text()
    assert run_statuses(project) == ["FAILURE"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "nothing"], "no asset 'nothing'"),
        (["build", "--fast"], "--fast"),
        (["ui", "--port", "0"], "--port"),
        (["show", "shards", "--split", "dev"], "no split 'dev'"),
    ],
)
def test_bad_usage_exits_with_2(project, arguments, message):
    result = shard_project(project).cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert not project.output.exists()


def test_help_and_a_bad_recipe_import_nothing_heavy(project):
    project.recipe(web={"kind": "sauce"})
    for arguments, code in ((["--help"], 0), (["build", project.path, "--json"], 2)):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == code
        assert "typer" in imported
        assert not imported & {"dagster", "numpy", "pyarrow"}
    assert "the likely fix is `source`" in json.loads(result.stdout)["error"]


def test_json_is_alone_on_stdout_whatever_a_library_prints_or_raises(project):
    code = """
import os
def noisy(engine, name):
    print("from Python")
    os.write(1, b"from native code")
    return build(engine, name) if name == "web" else 1 / 0
Engine.build = noisy
"""
    command = patched(code, "build", shard_project(project).path, "--json")
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, statuses(result)) == (1, {"web": "built", "bpe": "failed", "shards": "blocked"})
    for text in ("from Python", "from native code", "has a bug", "ZeroDivisionError"):
        assert text in result.stderr


def test_ctrl_c_in_a_step(project):
    code = """
import signal, time
def interrupted(engine, name):
    if name == "bpe":
        engine.store.require_replaceable = lambda _: (signal.raise_signal(signal.SIGINT), time.sleep(60))
    return build(engine, name)
Engine.build = interrupted
"""
    result = subprocess.run(patched(code, "build", shard_project(project).path), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "Stopped. Finished work is kept.\n")
    assert run_statuses(project) == ["FAILURE"]
    assert "The run was stopped here" in (project.output / "report.html").read_text()
    assert project.build()["web"].status == "reused"


MISHAPS = """
import contextlib, signal, time, weakref
def in_a_finalizer():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(60)
def swallowed():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    time.sleep(60)
def as_another_error():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)
    raise TypeError
"""


@pytest.mark.parametrize("mishap", ["in_a_finalizer", "swallowed", "as_another_error"])
@pytest.mark.parametrize("place", ["__enter__", "build"], ids=["before_dagster", "in_a_step"])
def test_an_interrupt_that_a_library_mislays_stops_the_build(project, place, mishap):
    command = patched(f"{MISHAPS}Engine.{place} = lambda *_: {mishap}()", "build", shard_project(project).path)
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (result.returncode, result.stderr) == (130, "Stopped. Finished work is kept.\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_waiting_for_another_run(project, number):
    shard_project(project).output.mkdir()
    with FileLock(project.output / ".lock"):
        process = subprocess.Popen([*COMMAND, "build", project.path], stderr=subprocess.PIPE, text=True)
        assert "Waiting for another run" in process.stderr.readline()
        process.send_signal(number)
        assert process.communicate()[1] == "Stopped. Finished work is kept.\n"
    assert process.returncode == 130


def test_ctrl_c_while_the_history_is_closed(project):
    code = """
import signal
from sqlalchemy.engine.default import DefaultDialect
DefaultDialect.do_close = lambda *_: signal.raise_signal(signal.SIGINT)
"""
    result = subprocess.run(patched(code, "build", shard_project(project).path), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "Stopped. Finished work is kept.\n")


@pytest.mark.parametrize("command", ["build", "status"])
def test_ctrl_c_does_not_wait_for_the_inputs_to_be_hashed(project, command):
    paths = [project.write(f"{name}.jsonl", "") for name in "abc"]
    for path in paths:
        os.truncate(path, 500 << 30)  # a hole, which takes no disk and minutes to hash
    project.recipe(ab={"kind": "source", "files": ["a.jsonl", "b.jsonl"]}, c={"kind": "source", "files": "c.jsonl"})
    process = psutil.Popen([*COMMAND, command, project.path], stderr=subprocess.PIPE, text=True)
    try:
        while not any(file.path.endswith(".jsonl") for file in process.open_files()):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1] == "Stopped. Finished work is kept.\n"
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        for path in paths:
            path.unlink()


@pytest.mark.slow
def test_ctrl_c_at_any_moment(project):
    shard_project(project)
    for step in range(1000):
        shutil.rmtree(project.output, ignore_errors=True)
        process = subprocess.Popen([*COMMAND, "build", project.path, "--json"], stderr=subprocess.PIPE, text=True)
        while not project.output.exists():
            time.sleep(0.01)
        time.sleep(step * 0.1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        if process.returncode not in (130, -signal.SIGINT):  # a shell shows both as 130
            break
    assert project.verify("shards").status == "passed"


def test_a_history_that_cannot_be_written_is_explained(project):
    shard_project(project).build()

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    command = [*COMMAND, "build", project.path, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_files)
    assert result.returncode == 1
    assert "run history" in json.loads(result.stdout)["error"]
    assert "Traceback" not in result.stderr
    assert project.cli("build").returncode == 0


def test_a_users_own_dagster_home_gets_the_run(project, tmp_path, monkeypatch):
    project.jsonl("raw/web.jsonl", documents(10))
    project.recipe(web={"kind": "source", "files": "raw"})
    monkeypatch.setenv("DAGSTER_HOME", os.fspath(tmp_path / "home"))
    result = project.cli("build", "--json")
    assert statuses(result) == {"web": "built"}
    assert run_statuses(project) == ["SUCCESS"]
    assert not (project.output / ".dagster").exists()
