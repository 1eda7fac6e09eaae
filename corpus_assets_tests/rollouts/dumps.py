"""Ways to age, edit and build the dumps that data/make_dump.py writes."""

import os
import time
from contextlib import contextmanager

import torch

from data.make_dump import random_samples, write_step


def aged(path, seconds=3600):
    for file in [path, *path.rglob("*")]:
        os.utime(file, (time.time() - seconds,) * 2)
    return path


def cut_short(path):
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    return whole


@contextmanager
def edited(path):
    saved = torch.load(path, weights_only=False)
    yield saved
    torch.save(saved, path)


def rollout_project(project, steps=2, ranks=None, **top):
    """The entry `rl` over a dump of random samples, not yet built. Returns the dump's folder."""
    project.recipe(top, rl={"kind": "rollout_tables", "path": "dump"})
    dump = project.root / "dump"
    dump.mkdir()
    for step in range(steps):
        write_step(dump, step, random_samples(step), ranks)
    return dump
