"""A user's project in a temporary folder, and text to put in it."""

import json
import random
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from corpus_assets.core.engine import Engine
from corpus_assets.recipe import load_recipe

COMMAND = [sys.executable, "-m", "corpus_assets"]


@cache
def _words():
    return Path(random.__file__).read_text().split()


def documents(count, seed=0, words=40):
    """Distinct seeded texts of varying length."""
    rng = random.Random(seed)
    return [f"{seed}.{n} " + " ".join(rng.choices(_words(), k=rng.randint(1, 2 * words))) for n in range(count)]


@cache
def hub_tokenizer(name):
    from huggingface_hub import snapshot_download

    return snapshot_download(name, allow_patterns=["tokenizer*.json", "special_tokens_map.json", "config.json"])


class Project:
    """Drives the engine directly, which is what each Dagster step does. `cli` goes through the command line."""

    def __init__(self, root):
        self.root = Path(root)
        self.path = self.root / "recipe.yaml"
        self.output = self.root / "build"
        self.notes = []

    def begin(self, name):
        pass

    def progress(self, label, done, total):
        pass

    def note(self, text):
        self.notes.append(text)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def jsonl(self, name, rows):
        """A string stands for `{"text": string}`."""
        lines = (json.dumps({"text": row} if isinstance(row, str) else row) + "\n" for row in rows)
        return self.write(name, "".join(lines))

    def recipe(self, top=None, **assets):
        self.write("recipe.yaml", yaml.safe_dump({"workers": 1, **(top or {}), "assets": assets}, sort_keys=False))

    def edit(self, name, **fields):
        """Add an entry, or change some of its fields."""
        recipe = yaml.safe_load(self.path.read_text())
        recipe["assets"].setdefault(name, {}).update(fields)
        self.path.write_text(yaml.safe_dump(recipe, sort_keys=False))

    def engine(self, **options):
        return Engine(load_recipe(self.path), self, **options)

    def attempt(self, *names, **options):
        """Build until something fails."""
        with self.engine(**options) as engine:
            for name in engine.recipe.select(names, with_inputs=True):
                if engine.build(name).error:
                    break
        return engine.outcomes

    def build(self, *names, **options):
        outcomes = self.attempt(*names, **options)
        errors = [outcome.error for outcome in outcomes.values() if outcome.error]
        assert not errors, errors
        return outcomes

    def error(self, *names):
        """The message of a build that must fail."""
        [message] = [outcome.error for outcome in self.attempt(*names).values() if outcome.error]
        return message

    def status(self):
        engine = self.engine()
        return engine.status(list(engine.recipe.assets))

    def verify(self, name):
        with self.engine() as engine:
            return engine.verify(name)

    def failed_checks(self, name):
        """Check name to message, warnings included."""
        return {check: result.message for check, result in self.verify(name).checks.items() if not result.passed}

    def cli(self, command, *arguments):
        return subprocess.run([*COMMAND, command, str(self.path), *arguments], capture_output=True, text=True)

    def json(self, name):
        return json.loads((self.output / name).read_text())

    def table(self, name):
        return pq.read_table(self.output / name).to_pylist()

    def records(self, name, split="train"):
        """The ids of each record of token shards, read without the package's own reader."""
        manifest = self.json(f"{name}/corpus_manifest.json")
        dtype = {"little-endian uint16": "<u2", "little-endian uint32": "<u4"}[manifest["dtype"]]
        files = sorted((self.output / name).glob(f"{split}-*.bin"))
        ids = np.frombuffer(b"".join(file.read_bytes() for file in files), dtype)
        index = self.table(f"{name}/{split}.documents.parquet")
        return [ids[row["start"] : row["start"] + row["length"]].tolist() for row in index]


def shard_project(project, count=300, **shards):
    """Sources `web`, tokenizer `bpe` and token shards `shards`, not yet built."""
    project.jsonl("raw/web.jsonl", documents(count))
    project.recipe(
        web={"kind": "source", "files": "raw", "validation": 0.1, "test": 0.1},
        bpe={"kind": "tokenizer", "train_on": ["web"], "vocab_size": 500},
        shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "bpe", "context": 64, **shards},
    )
    return project


@contextmanager
def small_tables(rows):
    """Makes a table of a few rows meet every partition, scratch file and join that one of billions does."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"PARTITION_ROWS": rows, "BUCKET_ROWS": rows, "FEW_ROWS": rows // 2}.items():
            patch.setattr(f"corpus_assets.core.tables.table.{name}", value)
        patch.setattr("corpus_assets.core.tables.scratch.IN_MEMORY_BYTES", 8 * rows)
        patch.setattr("corpus_assets.curation.near_dedup.signatures.BAND_ROWS", 4 * rows)
        yield
