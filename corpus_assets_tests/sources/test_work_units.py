"""Small files are worked on together, yet each is done once, and the grouping never shows in a result."""

import random
import shutil

import pytest

from corpus_assets.sources import work_units
from corpus_assets_tests.project import Project, documents, hub_tokenizer

DERIVED = ("web", "distinct", "cleaned", "shards")


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(work_units, "MANY_FILES", 5)


def write_file(project, number, version=0):
    """Returns the bytes of its text. Every file but the text ones holds an empty row, and some hold nothing else."""
    texts = documents(1 if number % 3 == 0 else number % 4, seed=1000 * version + number)
    if number % 3 == 0:
        project.write(f"raw/{number:03}.txt", texts[0])
    else:
        project.jsonl(f"raw/{number:03}.jsonl", ["", *texts])
    return sum(len(text.encode()) for text in texts)


def many_files(project, count=40):
    for number in range(count):
        write_file(project, number)
    project.jsonl("raw/020_near.jsonl", [documents(1, seed=7, words=400)[0] + ending for ending in ("", " too")])
    project.jsonl("exam.jsonl", documents(3, seed=11) + documents(2, seed=22))
    project.recipe(
        web={"kind": "source", "files": "raw"},
        exam={"kind": "source", "files": "exam.jsonl", "split": "test"},
        distinct={"kind": "near_dedup", "sources": ["web"]},
        cleaned={"kind": "decontaminate", "sources": ["distinct"], "against": ["exam"], "ngram": 5},
        gpt2={"kind": "tokenizer", "pretrained": hub_tokenizer("openai-community/gpt2")},
        shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "gpt2"},
    )
    return project


def hashes(outcomes):
    return {name: outcomes[name].sha256 for name in DERIVED}


def from_nothing(project, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(project.root, folder, ignore=shutil.ignore_patterns("build"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(work_units, "SMALL_BYTES", 0)  # every file by itself
        return hashes(Project(folder).build())


def test_each_file_is_done_once_whatever_happens_to_its_neighbours(project, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(work_units, "UNIT_COST", 60_000)
    outcomes, rng = many_files(project).build(), random.Random(0)
    assert all(outcomes[name].stats["dropped"] for name in ("distinct", "cleaned"))
    assert 2 < len(list(project.output.glob(".cache/tokens/*"))) < 10
    for version in range(1, 5):
        rng.choice(sorted(project.root.glob("raw/*"))).unlink()
        renamed = rng.choice(sorted(project.root.glob("raw/*")))
        renamed.rename(renamed.with_name(f"{rng.randrange(40):03}_{renamed.name}"))
        shutil.copy(copied := rng.choice(sorted(project.root.glob("raw/*"))), copied.with_name(f"z{copied.name}"))
        new = sum(write_file(project, number, version) for number in rng.sample(range(50), 2))
        outcomes = project.build()
        assert outcomes["shards"].work["bytes_tokenized"] == outcomes["distinct"].work["bytes_hashed"] == new
        assert hashes(outcomes) == from_nothing(project, tmp_path_factory.getbasetemp() / "fresh")


@pytest.mark.parametrize("lost", ["rows", "signatures", "tokens", "bunches"])
def test_a_damaged_bunch_with_a_gap_is_regrouped(project, lost, tmp_path_factory):
    many_files(project).build()
    for path in project.output.glob(f".cache/{lost}/*"):
        path.write_bytes(path.read_bytes()[:-1])
    (project.root / "raw/005.jsonl").unlink()
    assert hashes(project.build()) == from_nothing(project, tmp_path_factory.getbasetemp() / "fresh")


def test_a_bad_row_is_placed_in_its_own_file(project):
    many_files(project)
    project.write("raw/017.jsonl", '{"text": "a"}\n\n{"text": 5}\n{"text"\n')
    message = project.error("web")
    assert "raw/017.jsonl line 3: `text` is of type int" in message
    assert "raw/017.jsonl line 4: broken JSON" in message
