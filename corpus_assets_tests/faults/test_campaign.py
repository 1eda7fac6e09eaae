"""Whatever happens during a build, what is published verifies and the next build ends as an undisturbed one does."""

import json
import os
import random
import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache

import numpy as np
import psutil
import pytest

from corpus_assets.kinds import KINDS
from corpus_assets_tests.banks import samples
from corpus_assets_tests.packs.made_elsewhere import random_pieces, write_pack
from corpus_assets_tests.project import Project, documents
from data.make_dump import random_samples, write_step

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits other processes' file size")

FAULTS = ("kill", "ctrl_c", "full_disk", "changed", "removed")
WEB = "raw/web-0.jsonl"
# Each entry, and the input file that is changed or removed under it.
ASSETS = {
    "web": ({"kind": "source", "files": "raw/web-*", "validation": 0.1, "test": 0.1}, WEB),
    "chats": ({"kind": "source", "files": "raw/chats.jsonl", "validation": 0.1}, "raw/chats.jsonl"),
    "good": ({"kind": "filter", "sources": ["web"], "where": "length(text) > 50"}, WEB),
    "tidy": ({"kind": "rewrite", "sources": ["good"], "steps": ["c4_lines", "redact_pii"]}, WEB),
    "paragraphs": ({"kind": "paragraph_dedup", "sources": ["tidy"]}, WEB),
    "public": ({"kind": "export", "input": "paragraphs", "format": "parquet"}, WEB),
    "distinct": ({"kind": "near_dedup", "sources": ["web"]}, WEB),
    "clean": ({"kind": "decontaminate", "sources": ["distinct"], "against": ["chats"]}, WEB),
    "bpe": ({"kind": "tokenizer", "train_on": ["web"], "vocab_size": 400}, WEB),
    "shards": (
        {"kind": "token_shards", "sources": ["clean"], "tokenizer": "bpe", "context": 64, "shard_tokens": 6400},
        WEB,
    ),
    "pack": ({"kind": "document_pack", "shards": "shards", "max_seq_len": 64, "epochs": 2}, WEB),
    "theirs": ({"kind": "imported_pack", "path": "pack_a"}, "pack_a/tokens.npy"),
    "others": ({"kind": "imported_pack", "path": "pack_b"}, "pack_b/epoch_0/doc_len.npy"),
    "merged": ({"kind": "merged_pack", "packs": ["theirs", "others"], "epochs": 2}, "pack_a/tokens.npy"),
    "sft": ({"kind": "sft_pack", "sources": ["chats"], "tokenizer": "bpe", "sequence_length": 256}, "raw/chats.jsonl"),
    "pairs": ({"kind": "preference_pack", "sources": ["chats"], "tokenizer": "bpe"}, "raw/chats.jsonl"),
    "megatron": ({"kind": "export", "input": "shards", "format": "megatron"}, WEB),
    "bank": ({"kind": "feature_bank", "episodes": "episodes", "model": "model"}, "episodes/train.jsonl"),
    "bank_a": ({"kind": "imported_bank", "path": "a", "episodes": "a_episodes"}, "a/features.f16.npy"),
    "bank_b": ({"kind": "imported_bank", "path": "b", "episodes": "b_episodes"}, "b_episodes/train.jsonl"),
    "banks": ({"kind": "merged_bank", "banks": ["bank_a", "bank_b"]}, "a/features.f16.npy"),
    "run": ({"kind": "rollout_tables", "path": "dump"}, "dump/rollout_data/1.pt"),
}
# Two points of each fault in each asset, one of them with worker processes.
CAMPAIGN = [(asset, fault, workers) for asset in ASSETS for fault in FAULTS for workers in (1, 2)]
QUICK = [
    ("shards", "kill", 2),
    ("shards", "ctrl_c", 2),
    ("sft", "full_disk", 1),
    ("merged", "changed", 1),
    ("web", "removed", 1),
    ("bank", "kill", 1),
    ("bpe", "kill", 1),
]


def write_inputs(project, version):
    """Version 2 gives every asset something to do."""
    for part in range(1 + version):
        project.jsonl(f"raw/web-{part}.jsonl", documents(60 + version, seed=part))
    answers = documents(30 * version, seed=7, words=8)
    project.jsonl(
        "raw/chats.jsonl",
        [{"question": f"Why {n}?", "answer": text, "rejected": "No."} for n, text in enumerate(answers)],
    )
    for seed, name in enumerate("ab", 10):
        write_pack(project.root / f"pack_{name}", random_pieces(20 * version, seed), random_pieces(3, seed + 5))
        samples.write_foreign(project, name, documents(12 * version, seed=seed, words=4))
    samples.write_episodes(project, "episodes", documents(30 * version, words=4))
    write_step(project.root / "dump", version - 1, random_samples(version - 1))
    project.recipe(**{name: entry for name, (entry, _) in ASSETS.items()})
    project.edit("bpe", vocab_size=300 + 50 * version)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    """Copies the project as it is when an asset has an older version published and its inputs are up to date."""
    folder = tmp_path_factory.mktemp("faults")
    project = Project(folder / "project")
    samples.save_model(project.root / "model")
    write_inputs(project, 1)
    project.build()
    write_inputs(project, 2)
    for name in ASSETS:
        shutil.copytree(project.root, folder / name)
        assert project.build(name)[name].status == "built"
    return lambda name, target: Project(shutil.copytree(folder / name, target))


@pytest.fixture(scope="module")
def sabotage():
    command = [sys.executable, "-m", "corpus_assets_tests.faults.saboteur"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def build(project, asset, workers, fault=None, point=None):
            recipe = project.path.read_text()
            project.path.write_text(recipe.replace("workers: 1", f"workers: {workers}"))
            request = {"recipe": str(project.path), "asset": asset, "victim": ASSETS[asset][1]}
            print(json.dumps(request | {"fault": fault, "point": point}), file=server.stdin, flush=True)
            assert select.select([server.stdout], [], [], 240)[0], "the build, or one of its workers, did not end"
            project.path.write_text(recipe)
            return json.loads(server.stdout.readline())

        yield build
        server.kill()


@pytest.fixture(scope="module")
def undisturbed(before, sabotage, tmp_path_factory):
    @cache
    def build(asset, workers):
        project = before(asset, tmp_path_factory.mktemp(asset) / "project")
        result = sabotage(project, asset, workers)
        assert result["status"] == 0, result["printed"]
        return project, result["points"]

    return build


def still_running(session):
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            found += [process.cmdline()] * (os.getsid(process.pid) == session and process.status() != "zombie")
    return found


def test_the_campaign_covers_every_kind():
    assert {entry["kind"] for entry, _ in ASSETS.values()} == set(KINDS)


@pytest.mark.parametrize(
    ("asset", "fault", "workers"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CAMPAIGN],
)
def test_a_fault(before, sabotage, undisturbed, tmp_path, asset, fault, workers):
    expected, points = undisturbed(asset, workers)
    project = before(asset, tmp_path / "project")
    victim = project.root / ASSETS[asset][1]
    original, old = victim.read_bytes(), project.json(f"{asset}/asset.json")["sha256"]
    old_rows = samples.rows_by_text(project.output / "bank")
    checkpoint = project.write(f"build/{asset}/checkpoint/weights", "mine")
    point = random.Random(f"{asset} {fault} {workers}").randint(1, points)

    result = sabotage(project, asset, workers, fault, point)
    assert result["points"] >= point
    assert result["status"] in {"kill": [-9], "ctrl_c": [130, -2]}.get(fault, [0, 1]), result["printed"]
    assert "Traceback" not in result["printed"], result["printed"]
    deadline = time.monotonic() + 20
    while (left := still_running(result["session"])) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert left == []

    if ASSETS[asset][0]["kind"].startswith("imported"):  # its bytes are the victim's own
        victim.write_bytes(original)
        project.build(asset)
    published = project.verify(asset)
    # The tokenizer was retrained just before, so the old tokens are whole but no longer fit it.
    failed = {name for name, result in published.checks.items() if result.blocking and not result.passed}
    assert published.status == "passed" or (failed, published.sha256) == ({"tokenizer_is_published"}, old), (
        published.error
    )
    if fault in ("changed", "removed"):
        victim.write_bytes(original)
    rebuilt, sha256 = project.build(asset)[asset], expected.json(f"{asset}/asset.json")["sha256"]
    if asset == "bank":
        rows, wanted = (samples.rows_by_text(each.output / "bank") for each in (project, expected))
        assert old_rows.items() <= rows.items()
        assert list(rows) == list(wanted)
        vectors = ([np.frombuffer(row, "f2") for row in each.values()] for each in (rows, wanted))
        assert samples.least_cosine(*vectors) > 0.9999
    else:
        assert rebuilt.sha256 == sha256
        assert fault in ("changed", "removed") or published.sha256 in (old, sha256)
    assert not list((project.output / ".staging").glob("*"))
    assert checkpoint.read_text() == "mine"
    assert "kept_versions_are_whole" not in project.failed_checks(asset)
    # A build that read the changed input published a version of its own, which is then the one before the current.
    previous = old if published.sha256 == rebuilt.sha256 else published.sha256
    assert {previous[:12], rebuilt.sha256[:12]} <= set(os.listdir(project.output / ".versions" / asset))
    locks = (
        {path.name: path.read_bytes() for path in each.root.glob("recipe.lock/[!.]*")} for each in (expected, project)
    )
    assert next(locks).items() <= next(locks).items()
