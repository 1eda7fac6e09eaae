"""Launches the `build` job the way the UI's button does."""

from __future__ import annotations

import socket
import time
from pathlib import Path

from corpus_assets.orchestration.server import HOST, serving
from corpus_assets.recipe import load_recipe

LAUNCH = """mutation {
  launchRun(executionParams: {
    selector: {repositoryLocationName: "corpus_assets", repositoryName: "__repository__", jobName: "build"}
  }) { ... on LaunchRunSuccess { run { id } } }
}"""
STATUS = "query($id: ID!) { runOrError(runId: $id) { ... on Run { status } } }"
SETTLING_SECONDS = 10  # the daemon is still starting when the webserver answers


def launch_in_ui(recipe: Path) -> float:
    """The seconds from the launch to the run's success."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with serving(load_recipe(recipe), port) as server:
        server.wait_until_ready()
        time.sleep(SETTLING_SECONDS)
        started = time.perf_counter()
        run = server.query(LAUNCH)["launchRun"]["run"]["id"]
        while (status := server.query(STATUS, id=run)["runOrError"]["status"]) != "SUCCESS":
            if status in ("FAILURE", "CANCELED"):
                raise RuntimeError(f"The run ended as {status}:\n{server.log.read_text()[-3000:]}")
            time.sleep(0.25)
        return time.perf_counter() - started
