import json
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from corpus_assets.core import digests, engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.output import store
from corpus_assets.shards import assembly
from corpus_assets_tests.project import documents, shard_project


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_sha256_is_that_of_a_sha256sum_listing(project):
    outcomes = shard_project(project, model_config={"model_type": "llama"}).build()
    command = "find . -type f ! -name asset.json | cut -c3- | LC_ALL=C sort | xargs sha256sum | sha256sum"
    for name, outcome in outcomes.items():
        printed = subprocess.run(command, shell=True, cwd=project.output / name, capture_output=True, text=True).stdout
        assert printed.split()[0] == outcome.sha256 == project.json(f"{name}/asset.json")["sha256"]
    assert project.json("shards/asset.json")["inputs"] == {name: outcomes[name].sha256 for name in ("web", "bpe")}


def test_entries_are_hashed_side_by_side_and_a_shared_file_once(project, monkeypatch):
    for name in ("a", "b"):
        project.jsonl(f"{name}.jsonl", documents(3, seed=ord(name)))
    names = {"a": "a.jsonl", "again": "a.jsonl", "gone": "gone.jsonl", "b": "b.jsonl"}
    project.recipe(**{name: {"kind": "source", "files": files} for name, files in names.items()})
    time.sleep(0.05)  # a hash is remembered only once its file has settled
    both, read, sha256_of = threading.Barrier(2, timeout=30), [], digests.sha256_of

    def meet_and_hash(path, closed):
        if Path(path).suffix == ".jsonl":
            read.append(Path(path).name)
            both.wait()
            time.sleep(0.2)  # for the second entry to ask
        return sha256_of(path, closed)

    monkeypatch.setattr(digests, "sha256_of", meet_and_hash)
    monkeypatch.setattr(digests, "THREAD_WORTHY_BYTES", 0)
    monkeypatch.setattr(engine, "local_cores", lambda: 3)
    with project.engine() as opened:
        opened.prepare(list(names))
        assert [opened.build(name).status for name in names] == ["built", "built", "failed", "built"]
    assert sorted(read) == ["a.jsonl", "b.jsonl"]


def test_status_says_why_and_writes_nothing(project):
    shard_project(project)
    assert {outcome.status for outcome in project.status().values()} == {"missing"}
    assert not project.output.exists()
    project.build()
    assert {outcome.status for outcome in project.status().values()} == {"fresh"}
    project.jsonl("raw/new.jsonl", ["new"])
    project.edit("shards", context=32)
    before = snapshot(project.root)
    assert {name: outcome.reasons for name, outcome in project.status().items()} == {
        "web": ["added: raw/new.jsonl"],
        "bpe": [],
        "shards": ["context changed from 64 to 32", "input web is stale"],
    }
    assert snapshot(project.root) == before


def test_a_failed_check_publishes_nothing(project, monkeypatch):
    shard_project(project).build()
    before = snapshot(project.output / "shards")
    project.edit("shards", context=32)
    blocks = assembly._blocks
    monkeypatch.setattr(assembly, "_blocks", lambda info, *rest: blocks(replace(info, eos_id=9), *rest))
    assert "Check records_end_in_eos failed" in project.error()
    assert snapshot(project.output / "shards") == before
    assert not list((project.output / ".staging").iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "asset.json"])
def test_a_folder_that_is_not_ours_is_never_replaced(project, name):
    mine = shard_project(project).write(f"build/shards/{name}", '{"mine": true}')
    assert "will not be replaced" in project.error()
    assert mine.read_text() == '{"mine": true}'


def test_a_cut_manifest_is_rebuilt_and_a_newer_one_is_refused(project):
    first = shard_project(project).build()["shards"]
    path = project.output / "shards/asset.json"
    path.write_bytes(path.read_bytes()[:50])
    assert project.build()["shards"].sha256 == first.sha256
    path.write_text(json.dumps(project.json(path) | {"format_version": 99}))
    assert "newer corpus-assets" in project.error()


def test_without_an_atomic_swap_a_crash_between_renames_is_undone(project, monkeypatch):
    monkeypatch.setattr(store, "exchange", lambda *_: False)
    shard_project(project).build()
    project.edit("shards", context=32)
    second = project.build()["shards"]
    (project.output / ".replaced").mkdir(exist_ok=True)
    (project.output / "shards").rename(project.output / ".replaced/shards")
    assert (project.verify("shards").status, project.verify("shards").sha256) == ("passed", second.sha256)


def test_rot_that_verify_finds_is_rebuilt(project, monkeypatch):
    monkeypatch.setattr(digests, "_has_settled", lambda _: True)
    first = shard_project(project).build()["shards"]
    path = project.output / "shards/train-00000.bin"
    path.write_bytes(b"\x09\x00" + path.read_bytes()[2:])
    engine = project.engine()  # as if the disk had changed the bytes and no timestamp
    engine.digests.remember(digests.stamp(path), project.json("shards/asset.json")["files"][path.name]["sha256"])
    engine.digests.save()
    assert project.build()["shards"].status == "reused"
    assert project.verify("shards").status == "failed"
    again = project.build()["shards"]
    assert (again.status, again.sha256) == ("built", first.sha256)


def test_an_asset_is_not_built_on_a_damaged_or_missing_input(project):
    with shard_project(project).engine() as engine:
        assert "has not been built" in engine.build("shards").error
    project.build("bpe")
    project.write("build/web/rows.parquet", "junk")
    with project.engine() as engine:
        assert "The input web is damaged" in engine.build("shards").error


def test_a_source_that_changes_between_stages_is_not_mixed_in(project):
    shard_project(project).build("bpe")
    project.jsonl("raw/web.jsonl", documents(300, seed=9))
    with project.engine() as engine:
        assert "raw/web.jsonl has changed" in engine.build("shards").error


def test_a_second_build_waits_for_the_first(project):
    shard_project(project)
    results, waiting = [], threading.Event()
    project.note = lambda text: waiting.set()
    second = threading.Thread(target=lambda: results.append(project.build()))
    with project.engine() as engine:
        second.start()
        assert waiting.wait(30)
        for name in engine.recipe.assets:
            engine.build(name)
    second.join()
    assert {outcome.status for outcome in results[0].values()} == {"reused"}


def test_an_unknown_asset_lists_the_known(project):
    with pytest.raises(CorpusError, match="Choose from: web, bpe, shards"):
        shard_project(project).build("shard")


def test_a_size_that_no_memory_holds_is_a_message(project):
    assert "Out of memory" in shard_project(project, train_tokens=10**18, weights={"web": 1}).error()
