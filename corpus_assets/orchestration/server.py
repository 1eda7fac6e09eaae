"""Dagster's webserver and daemon for one recipe, as a group of processes that is stopped as one."""

from __future__ import annotations

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from corpus_assets.core.atomic import replacing
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.home import own_home, prepared_home
from corpus_assets.orchestration.notices import NOTICES_VARIABLE, Notice

HOST = "127.0.0.1"
STOP_SECONDS = 20
LOG_LINES_SHOWN = 15
NOTICES_FILE = "notices.json"


@dataclass(frozen=True)
class Server:
    port: int
    log: Path
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def query(self, text: str, **variables: object) -> Any:
        """The data of a GraphQL query."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=180)) as connection:
            body = json.dumps({"query": text, "variables": variables})
            connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())["data"]

    def reload(self, notices: Mapping[str, Notice]) -> None:
        """Load the recipe again, with these notices on its graph."""
        with replacing(self.log.with_name(NOTICES_FILE)) as file:
            file.write(json.dumps(notices).encode())
        self.query("mutation { reloadWorkspace { __typename } }")

    def require_running(self) -> None:
        if not self.log.exists():
            raise CorpusError(f"{self.log.parent} was removed, and the run history with it. Start the UI again.")
        if self.process.poll() is not None:
            tail = self.log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            raise CorpusError("\n".join([f"Dagster has stopped. {self.log} ends:", *tail]))

    def wait_until_ready(self) -> None:
        while True:
            self.require_running()
            with suppress(ConnectionError):
                self.query("{ version }")
                return
            time.sleep(0.2)


@contextmanager
def serving(recipe: Recipe, port: int) -> Iterator[Server]:
    _require_free(port)
    with prepared_home(recipe) as home, _dagster_dev(recipe, home, port) as server:
        yield server


@contextmanager
def _dagster_dev(recipe: Recipe, home: Path, port: int) -> Iterator[Server]:
    folder = own_home(recipe) / "ui"  # Dagster imports from its working directory, so that is not the user's
    folder.mkdir(parents=True, exist_ok=True)
    location = {"module_name": "corpus_assets.definitions", "location_name": "corpus_assets"}
    (folder / "workspace.yaml").write_text(yaml.safe_dump({"load_from": [{"python_module": location}]}))
    settings = {"DAGSTER_HOME": str(home), "CORPUS_ASSETS_RECIPE": str(recipe.path), "DAGSTER_DISABLE_TELEMETRY": "1"}
    settings[NOTICES_VARIABLE] = str(folder / NOTICES_FILE)
    (folder / NOTICES_FILE).unlink(missing_ok=True)
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "dagster", "dev", "--host", HOST, "--port", str(port), "--log-level", "warning"],
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    # When its input closes, as it does even if we are killed, this interrupts the group the way Ctrl-C would.
    script = f"read line; kill -s INT -- -{process.pid}"
    interrupter = subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        yield Server(port, folder / "log", process)
    finally:
        interrupter.communicate()
        _reap(process)


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise RecipeError(f"Port {port} cannot be used: {reason}. Stop what has it, or give another --port.") from error


def _reap(leader: subprocess.Popen[bytes]) -> None:
    """Give a run in progress the time to record its end. A second Ctrl-C does not wait."""
    try:
        deadline = time.monotonic() + STOP_SECONDS
        while _has_members(leader.pid) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies
            os.killpg(leader.pid, signal.SIGKILL)
        leader.wait()


def _has_members(group: int) -> bool:
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
