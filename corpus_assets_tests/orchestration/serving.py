"""The real webserver and daemon, and what a person does with them in Chromium."""

import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from corpus_assets.orchestration.server import HOST, Server
from corpus_assets_tests.project import COMMAND

PATIENCE_SECONDS = 180
NODES = "{ assetNodes { assetKey { path } staleStatus kinds description } }"
RUNS = "{ runsOrError { ... on Runs { results { jobName status tags { key } } } } }"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return result


def runs(server):
    """Oldest first, without those that the demo's sensor starts."""
    found = server.query(RUNS)["runsOrError"]["results"][::-1]
    return [(run["jobName"], run["status"]) for run in found if {"key": "dagster/sensor_name"} not in run["tags"]]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@contextmanager
def started(command, log, stop=signal.SIGINT, **options):
    """A server that must leave no process behind."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with open(log, "wb") as file:
        process = subprocess.Popen([*command, "--port", str(port)], stdout=file, stderr=file, **options)
    try:
        server = Server(port, log, process)
        server.wait_until_ready()
        yield server
    finally:
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.send_signal(stop)
        process.wait(PATIENCE_SECONDS)
    eventually(lambda: not any(map(is_alive, children)))


def ui(project, **options):
    return started([*COMMAND, "ui", project.path], project.root / "ui.log", **options)


def finished_run(server, count):
    """The job and the status of the `count`th run, once it has ended."""
    eventually(
        lambda: [status for _, status in runs(server)[count - 1 :] if status in ("SUCCESS", "FAILURE", "CANCELED")]
    )
    return runs(server)[count - 1]


def nodes(server):
    found = server.query(NODES)["assetNodes"]
    return {node["assetKey"]["path"][-1]: node for node in found}


def unsynced(server):
    return {name for name, node in nodes(server).items() if node["staleStatus"] == "STALE"}


def labelled(server, label):
    return {name for name, node in nodes(server).items() if label in node["kinds"]}


def open_graph(page, server):
    """With every group open, in a window wide enough that the nodes show their details."""
    page.set_viewport_size({"width": 2700, "height": 1200})
    page.goto(f"{server.url}/asset-groups")
    on_graph(page, "report").first.wait_for()
    if not on_graph(page, "Latest event").count():
        page.keyboard.press("Alt+e")
    on_graph(page, "Latest event").first.wait_for()
    eventually(lambda: not on_graph(page, "Loading").count())


def on_graph(page, text):
    return page.locator("svg").get_by_text(text)


def materialize_all(page, server):
    count = len(runs(server))
    page.goto(f"{server.url}/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    return finished_run(server, count + 1)[1]


def launch(page, server, job):
    count = len(runs(server))
    page.goto(f"{server.url}/locations/corpus_assets/jobs/{job}/playground")
    page.get_by_role("button", name="Launch Run").click()
    return finished_run(server, count + 1)[1]
