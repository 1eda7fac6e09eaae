"""The promises that span a recipe and its builds: holdouts, the lock, and users' files."""

import errno
import json
import os
import random
import shutil

import pytest

from corpus_assets.core import cache
from corpus_assets.core.digests import sha256_of
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.output import lock, store
from corpus_assets.core.output.cleaning import plan_cleaning, remove
from corpus_assets.orchestration.definitions import definitions_for
from corpus_assets.recipe import load_recipe
from corpus_assets.report.page import write_report
from corpus_assets.sources.settings import Source
from corpus_assets_tests.faults.dying import build_and_die
from corpus_assets_tests.project import Project, documents, shard_project
from corpus_assets_tests.sources.files import dropped


@pytest.fixture
def built(project):
    shard_project(project, count=60).build()
    return project


def vocabulary(project, name="bpe"):
    return (project.output / name / "tokenizer.json").read_bytes()


def lock_files(project):
    return {path.name: path.read_bytes() for path in project.path.with_suffix(".lock").iterdir()}


def hashes(project):
    return {name: outcome.sha256 for name, outcome in project.build().items()}


def checked_out(project, folder):
    """As a colleague gets it: without the output."""
    shutil.rmtree(folder, ignore_errors=True)
    copy = Project(shutil.copytree(project.root, folder, ignore=shutil.ignore_patterns("build*", "shared")))
    copy.path = copy.root / project.path.name
    return copy


def clean(project, *names):
    with project.engine():
        remove(plan_cleaning(load_recipe(project.path), names).removed)


def rename(project, old, new):
    project.path.write_text(project.path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        *(({"files": name}, True) for name in ("a/test.jsonl", "test", "test/*.csv", "a/test/b.csv", "*/dev-*-of-*")),
        *(({"files": name}, False) for name in ("test/a/b.csv", "test/a", "latest.csv", "s3://test/a.csv", ".")),
        ({"files": ["train.csv", "test.csv"]}, False),
        ({"files": "test.csv", "split": "train"}, False),
        ({"files": "a.csv", "split": "validation"}, True),
    ],
)
def test_which_sources_are_held_out_whole(fields, expected):
    assert Source(kind="source", **fields).is_holdout == expected


def test_a_holdout_bars_its_rows_from_assets_that_do_not_name_it(built):
    before, trained = vocabulary(built), built.table("shards/train.documents.parquet")[0]["row"]
    built.jsonl("bench.jsonl", [documents(60)[trained].upper()])
    built.edit("bench", kind="source", files="bench.jsonl", split="test")
    built.build("bench")
    assert "held out in bench" in built.failed_checks("shards")["holdouts_are_barred"]
    outcomes = built.build("shards")
    assert dropped(built, "shards") == [(trained, "leak")]
    assert (vocabulary(built), built.json("bpe/tokenizer_audit.json")["training_split_only"]) == (before, False)
    assert "held out now" in outcomes["bpe"].checks["sample_is_current"].message
    rows = outcomes["bpe"].stats["sample_rows"]
    assert built.build(retrain=True)["bpe"].stats["sample_rows"] == rows - 1
    assert built.failed_checks("bpe") == {}
    graph = definitions_for(load_recipe(built.path)).resolve_asset_graph()
    [bench] = [node for node in graph.asset_nodes if node.key.path == ["bench"]]
    assert {key.path[0] for key in bench.child_keys} == {"bpe", "shards"}


def test_an_audit_claims_no_more_than_it_knows_once_validation_is_raised(built):
    before = vocabulary(built)
    built.edit("web", validation=0.5)
    built.build()
    assert (vocabulary(built), built.json("bpe/tokenizer_audit.json")["training_split_only"]) == (before, False)


def test_a_colleague_gets_the_same_bytes_and_a_pulled_lock_is_obeyed(built, tmp_path):
    built.jsonl("raw/new.jsonl", documents(60, seed=1))
    ours, colleague = hashes(built), checked_out(built, tmp_path / "colleague")
    assert hashes(colleague) == ours
    colleague.build(retrain=True)
    shutil.copytree(colleague.root / "recipe.lock", built.root / "recipe.lock", dirs_exist_ok=True)
    assert built.status()["bpe"].reasons[0].startswith("ids will change")
    assert hashes(built) == hashes(colleague) != ours
    assert len(lock_files(colleague)) == 2


def test_renaming_changes_neither_the_vocabulary_nor_the_lock(built, tmp_path):
    before = vocabulary(built), lock_files(built)
    built.jsonl("raw/new.jsonl", documents(60, seed=1))
    for old, new in (("web", "crawl"), ("bpe", "tok")):
        rename(built, old, new)
    built.build()
    assert (vocabulary(built, "tok"), lock_files(built)) == before
    built.edit("crawl", exclude="nothing")
    built.build()
    colleague = checked_out(built, tmp_path / "colleague")
    colleague.build()
    assert vocabulary(colleague, "tok") == before[0]


def test_a_damaged_lock_is_never_a_reason_to_retrain(built, tmp_path):
    colleague = checked_out(built, tmp_path / "colleague")
    for project in (built, colleague):
        project.write(f"recipe.lock/{min(lock_files(project).keys() - {'lock.json'})}", "{}")
    assert "missing or damaged" in colleague.error()
    built.build()
    assert vocabulary(built) in lock_files(built).values()
    built.write("recipe.lock/lock.json", "<<<<<<< HEAD")
    assert "merge conflict" in built.error()


def test_a_read_only_recipe_folder_builds(project, monkeypatch):
    def refuse(path, **_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    monkeypatch.setattr(lock, "replacing", refuse)
    assert hashes(shard_project(project, count=60)) == hashes(project)
    assert any("recipe.lock cannot be written" in note for note in project.notes)


def test_sources_read_neither_the_lock_nor_the_cache_nor_the_assets(project):
    shard_project(project, count=60).edit("web", files=".", exclude="*.html")
    project.path.write_text("output: .\ncache: shared\n" + project.path.read_text())
    project.output = project.root
    project.write("report.html", "mine")
    project.build()
    with project.engine() as engine:
        write_report(engine)
    assert project.build()["web"].status == "reused"
    assert (project.root / "report.html").read_text() == "mine"
    assert "shards" in (project.root / "corpus-assets-report.html").read_text()


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_users_files_outlive_rebuilds_and_cleaning(built, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(store, "exchange", lambda *_: False)
    mine = [built.write(f"build/shards/{name}", name) for name in ("checkpoint-500/model.bin", "NOTES.md")]
    built.edit("shards", context=32)
    built.build()
    (built.output / "shards/asset.json").write_text('{\n  "format_version":')
    built.build()
    rename(built, "  shards:", "  tokens:")
    clean(built, "shards")
    assert sorted(path for path in (built.output / "shards").rglob("*") if path.is_file()) == sorted(mine)


def test_a_stray_shard_fails_every_build_until_it_is_moved(built):
    stray = built.write("build/shards/train-00001.bin", b"ab")
    for change in ({}, {}, {"context": 32}):
        built.edit("shards", **change)
        assert "train-00001.bin was not built here" in built.error()
    built.edit("shards", shard_tokens=64)
    assert "is not ours" in built.error()
    assert stray.read_bytes() == b"ab"
    stray.unlink()
    built.build()


def test_an_output_belongs_to_one_recipe(built):
    other = Project(built.root)
    other.path = shutil.copy(built.path, built.root / "other.yaml")
    with pytest.raises(RecipeError, match=r"belongs to .*recipe\.yaml"):
        other.build()
    built.path.unlink()
    assert other.build()["shards"].status == "reused"


def test_a_setting_that_a_release_adds_or_drops_rebuilds_nothing(built):
    manifest = built.json("shards/asset.json")
    manifest["fingerprint"]["settings"] |= {"dropped_since": 1}
    del manifest["fingerprint"]["settings"]["max_unknown"]
    built.write("build/shards/asset.json", json.dumps(manifest, indent=2))
    assert (built.verify("shards").status, built.build()["shards"].status) == ("passed", "reused")


def test_an_entry_that_nfs_remembers_as_absent_is_found(tmp_path, monkeypatch):
    folder, list_folder = cache.Cache(tmp_path), os.listdir
    with folder.create("unseen") as entry:
        entry.write(b"payload")
    monkeypatch.setattr(
        os, "listdir", lambda path: os.rename(tmp_path / "unseen", tmp_path / "key") or list_folder(path)
    )
    assert folder.require("key").payload == b"payload"


class Series:
    """Two recipes in one folder that share a cache, and the things that happen to them."""

    def __init__(self, root, seed):
        self.rng, self.mine = random.Random(seed), {}
        self.projects = [shard_project(Project(root), count=30) for _ in range(2)]
        text = self.projects[0].path.read_text()
        for number, project in enumerate(self.projects):
            project.path, project.output = root / f"recipe{number}.yaml", root / f"build{number}"
            project.path.write_text(f"output: build{number}\ncache: shared\n{text}")
            project.edit("megatron", kind="export", input="shards", format="megatron")
            project.build()

    def add_file(self, project):
        project.jsonl(f"raw/{self.rng.randrange(4)}.jsonl", documents(8, self.rng.randrange(1, 99)))

    def edit(self, project):
        name, field, values = self.rng.choice(
            [("bpe", "vocab_size", [300, 320]), ("shards", "context", [16, 32]), ("web", "validation", [0.1, 0.2])]
        )
        project.edit(name, **{field: self.rng.choice(values)})

    def hold_out(self, project):
        project.jsonl("bench.jsonl", self.rng.sample(documents(30), 2))
        project.edit("bench", kind="source", files="bench.jsonl", split="test")

    def retrain(self, project):
        project.build("bpe", retrain=True)

    def fail(self, project):
        bad = project.write("raw/bad.jsonl", "broken\n")
        assert "broken JSON" in project.error()
        bad.unlink()

    def kill(self, project):
        self.edit(project)
        self.add_file(project)
        build_and_die(project, self.rng.randrange(100), retrain=self.rng.random() < 0.3)

    def clean(self, project):
        clean(project, *self.rng.sample(["bpe", "shards"], self.rng.randrange(3)))

    def save_a_file(self, project):
        name = f"{project.output.name}/{self.rng.choice(['web', 'bpe', 'shards'])}/mine/{len(self.mine)}"
        self.mine[project.write(name, name)] = name


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_any_series_of_events_ends_each_step_as_a_build_from_scratch(tmp_path, seed):
    series = Series(tmp_path / "project", seed)
    events = ["add_file", "edit", "hold_out", "retrain", "fail", "kill", "kill", "clean", "save_a_file"] * 6
    for event in series.rng.sample(events, len(events)):
        project = series.rng.choice(series.projects)
        getattr(series, event)(project)
        assert hashes(project) == hashes(checked_out(project, tmp_path / "scratch")), event
        for manifest in project.root.glob("build*/.versions/*/*/asset.json"):
            files = json.loads(manifest.read_text())["files"]
            assert all(sha256_of(manifest.parent / name) == file["sha256"] for name, file in files.items()), event
        assert {path: path.read_text() for path in series.mine} == series.mine


def test_cleaning_spares_what_another_output_uses(tmp_path):
    first, second = Series(tmp_path, 0).projects
    first.edit("bpe", vocab_size=300)
    first.build()
    clean(first)
    second.edit("shards", context=16)
    assert second.build()["shards"].work["bytes_tokenized"] == 0
