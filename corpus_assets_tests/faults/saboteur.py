"""Runs `corpus-assets build` with one fault at a chosen point, for each request on stdin.

A point is the n-th file operation or progress step of one asset's build. Each build is a fork of this process,
which saves importing Dagster and torch every time.
"""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil

from corpus_assets.cli import app, terminal
from corpus_assets.core import engine
from corpus_assets.core.parallel import workers

FILE_EVENTS = {"open", "os.link", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree"}


def fill_disk():
    for process in [psutil.Process(), *psutil.Process().children()]:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_FSIZE, (100, 100))


def strike(fault, victim):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "ctrl_c":
        os.killpg(0, signal.SIGINT)
    elif fault == "full_disk":
        fill_disk()
    elif fault == "changed":
        victim.write_bytes(victim.read_bytes().swapcase())
    elif fault == "removed":
        victim.unlink()


def run(request, report):
    root, state = Path(request["recipe"]).parent, {"watching": False, "points": 0}

    def point():
        if state["watching"]:
            os.write(report, b".")  # first, or another thread could strike at a point that was not reported
            state["points"] += 1
            if request["point"] and state["points"] >= request["point"]:
                state["watching"] = False
                strike(request["fault"], root / request["victim"])

    def watched_build(self, name, build=engine.Engine.build):
        state["watching"] = name == request["asset"]
        outcome = build(self, name)
        while state["watching"] and request["point"]:  # the count varies a little with what is remembered
            point()
        state["watching"] = False
        return outcome

    sys.addaudithook(lambda event, args: event in FILE_EVENTS and str(root) in str(args[0]) and point())
    engine.Engine.build = watched_build
    terminal.Terminal.progress = lambda *_: point()
    workers.INLINE_COST = 0
    sys.argv = ["corpus-assets", "build", request["recipe"], request["asset"], "--json"]
    app.main()


def read_all(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read().decode(errors="replace")


def serve():
    for module in ("corpus_assets.orchestration.instance", "transformers.models.bert.modeling_bert"):
        import_module(module)
    for line in sys.stdin:
        (output, output_end), (report, report_end) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            os.setsid()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.dup2(output_end, 1)
            os.dup2(output_end, 2)
            return run(json.loads(line), report_end)
        os.close(output_end)
        os.close(report_end)
        # Workers inherit the pipe, so its end means that they are all gone; the test's timeout covers the rest.
        printed, points = read_all(output), len(read_all(report))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(json.dumps({"status": status, "points": points, "printed": printed, "session": child}), flush=True)
    return None


if __name__ == "__main__":
    serve()
