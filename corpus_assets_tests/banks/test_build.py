import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from corpus_assets.banks import encoding
from corpus_assets.banks.reader import FeatureBank
from corpus_assets.core.errors import RecipeError
from corpus_assets_tests.banks.samples import (
    bank_project,
    edit_json,
    episodes,
    least_cosine,
    plain_loop,
    rows_by_text,
    save_model,
    set_row,
    write_episodes,
)
from corpus_assets_tests.project import Project, documents


def encoded(project):
    return project.build()["bank"].work["rows_encoded"]


def rows(project):
    return rows_by_text(project.output / "bank")


def in_process(project, before="", after="", **environment):
    """Build in a process of its own, between these statements."""
    build = f"from corpus_assets_tests.project import Project; outcomes = Project({str(project.root)!r}).attempt()"
    script = "\n".join(["import os, sys", before, build, after])
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | environment)


def test_layout(project, model):
    bank_project(project, model)
    train = [
        {"query": " b ", "candidates": [{"text": "a\u2028z", "label": float("nan")}, {"text": " "}, {"text": "b"}]},
        {"query": "", "candidates": [{"text": None}, {"text": "cc"}], "other": 1},
    ]
    files = [project.jsonl("episodes/train.jsonl", train), project.jsonl("episodes/eval.jsonl", episodes(["d", "cc"]))]
    assert project.build()["bank"].stats["rows"] == 4
    assert (project.output / "bank/texts.jsonl").read_bytes() == '"b"\n"a\u2028z"\n"cc"\n"d"\n'.encode()
    assert list(rows(project)) == ["b", "a\u2028z", "cc", "d"]
    assert np.fromfile(project.output / "bank/lengths.i32", "<i4").tolist() == [1, 2, 2, 1]
    features = np.load(project.output / "bank/features.f16.npy")
    assert (features.dtype, features.shape) == (np.float16, (4, 32))
    expected = {
        "format_version": 2,
        "train_sha256": hashlib.sha256(files[0].read_bytes()).hexdigest(),
        "eval_sha256": hashlib.sha256(files[1].read_bytes()).hexdigest(),
        "model_path": str(model),
        "max_key_tokens": 256,
        "hidden_size": 32,
        "text_count": 4,
        "encoded_rows": 4,
        "complete": True,
        "dtype": "float16_memmap",
        "bank": "features.f16.npy",
        "index": "index.json",
        "texts": "texts.jsonl",
    }
    assert project.json("bank/manifest.json").items() >= expected.items()


def test_files_as_users_save_them_give_the_same_rows(project, model):
    bank_project(project, model)
    project.build()
    clean = rows(project)
    for path in (project.root / "episodes").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert encoded(project) == 0
    assert list(rows(project).items()) == list(clean.items())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"query": "q", "candidates": [', "line 3"),
        (b'{"query": "q"}', "`candidates`"),
        (b'{"query": "q", "candidates": ["text"]}', "candidates[0]"),
        (b'{"query": 7, "candidates": []}', "query"),
        (b'{"query": "caf\xe9", "candidates": []}', "as UTF-8"),
        ('{"query": "q", "candidates": []}'.encode("utf-16"), "as UTF-8"),
        (b'{"query": "q", "candidates": [], "x": ' + b"[" * 100_000, "line 3"),
    ],
    ids=range(7),
)
def test_a_bad_episode_is_named(project, model, line, message):
    bank_project(project, model)
    project.write("episodes/eval.jsonl", b'{"query": "q", "candidates": []}\n\n' + line + b"\n")
    assert "eval.jsonl line 3" in project.error()
    assert message in project.error()


def test_missing_inputs_are_named(project, model):
    bank_project(project, "./models/none")
    assert "relative to the recipe" in project.error()
    project.edit("bank", model=str(model), revision="main")
    assert "`revision`" in project.error()
    project.edit("bank", revision=None)
    project.write("episodes/train.jsonl", "")
    project.write("episodes/eval.jsonl", "\n")
    assert "no text" in project.error()
    (project.root / "episodes/eval.jsonl").unlink()
    assert "episodes/eval.jsonl does not exist" in project.error()


@pytest.mark.parametrize("fields", [{"episodes": None}, {"sources": ["web"]}, {"device": "gpu"}, {"pooling": "sum"}])
def test_bad_settings_are_refused(project, fields):
    bank_project(project, "model", **fields)
    project.edit("web", kind="source", files="raw")
    with pytest.raises(RecipeError, match=next(iter(fields))):
        project.engine()


def test_only_new_texts_are_encoded_and_old_rows_never_change(project, model):
    texts = bank_project(project, model)
    assert encoded(project) == 30
    first = rows(project)
    assert project.build()["bank"].status == "reused"
    write_episodes(project, "episodes", [*documents(7, seed=1, words=6), *reversed(texts[10:])])
    assert not project.status()["bank"].reasons[0].startswith("a new bank")
    assert encoded(project) == 7
    assert all(rows(project)[text] == first[text] for text in texts[10:])
    write_episodes(project, "episodes", texts)
    assert encoded(project) == 0
    assert rows(project) == first


@pytest.mark.parametrize("change", [{"pooling": "last"}, {"precision": "bfloat16"}, {"max_key_tokens": 8}, "weights"])
def test_another_encoder_is_a_new_bank_and_changing_back_encodes_nothing(project, model, change):
    bank_project(project, "model")
    shutil.copytree(model, project.root / "model")
    first, recipe = project.build()["bank"].sha256, project.path.read_text()
    before = rows(project)
    if change == "weights":
        save_model(project.root / "model", seed=1)
    else:
        project.edit("bank", **change)
    assert project.status()["bank"].reasons[0].startswith("a new bank, as the encoder changed: every text")
    assert encoded(project) == 30
    assert rows(project) != before
    project.write("recipe.yaml", recipe)
    shutil.copytree(model, project.root / "model", dirs_exist_ok=True)
    assert "used again" in project.status()["bank"].reasons[0]
    outcome = project.build()["bank"]
    assert (outcome.work["rows_encoded"], outcome.sha256) == (0, first)


def test_the_same_encoder_spelled_otherwise_is_no_new_bank(project, model):
    bank_project(project, model)
    project.build()
    shutil.copytree(model, project.root / "copy")
    project.edit("bank", model="copy", pooling="mean", device="cpu")
    assert not project.status()["bank"].reasons[0].startswith("a new bank")
    assert encoded(project) == 0


def test_the_kept_rows_and_the_bank_restore_each_other(project, model):
    texts = bank_project(project, model)
    project.build()
    first = rows(project)
    set_row(project.output / "bank", 3, 1)
    assert (encoded(project), rows(project)) == (0, first)

    [kept] = project.output.glob(".kept/bank/*/*.rows")
    kept.write_bytes(kept.read_bytes()[:40] + b"\1\1" + kept.read_bytes()[42:-5])
    write_episodes(project, "episodes", ["new", *texts])
    assert encoded(project) == 1
    shutil.rmtree(project.output / ".kept")
    write_episodes(project, "episodes", texts)
    assert (encoded(project), rows(project)) == (0, first)

    shutil.rmtree(project.output / "bank")
    [kept] = project.output.glob(".kept/bank/*/*.rows")
    kept.write_bytes(kept.read_bytes()[:-2] + b"\1\1")
    assert encoded(project) == 1


def test_a_late_row_from_a_lost_worker_changes_nothing(project, model):
    from corpus_assets.banks.kept import Journal
    from corpus_assets.banks.keys import keys_of

    texts = bank_project(project, model)
    project.build()
    first = rows(project)
    with Journal(next(project.output.glob(".kept/bank/*/"))) as journal:
        journal.append(keys_of(texts), 1, np.ones((30, 32), "f2"))
    shutil.rmtree(project.output / "bank")
    assert (encoded(project), rows(project)) == (0, first)


def test_an_encode_killed_inside_a_length_group_resumes(project, model):
    bank_project(project, model)
    texts = write_episodes(project, "episodes", [f"{number:064}" for number in range(160)])  # 10 batches of 16
    kill = (
        "from corpus_assets_tests.project import Project\n"
        "Project.progress = lambda _, label, done, total: 'encoding' in label and done > total / 3"
        " and os.kill(os.getpid(), 9)"
    )
    assert in_process(project, kill).returncode == -signal.SIGKILL
    [journal] = project.output.glob(".kept/bank/*/*.journal")
    with open(journal, "ab") as file:
        file.write(b"half a row")
    assert encoded(project) == 160 - 64
    assert least_cosine(FeatureBank(project.output / "bank").lookup(texts), plain_loop(model, texts)) > 0.99999


def test_workers_and_windows_do_not_change_the_rows(project, model, monkeypatch):
    texts = bank_project(project, model, count=200)
    other = Project(shutil.copytree(project.root, project.root.parent / "other"))
    other.write("recipe.yaml", other.path.read_text().replace("workers: 1", "workers: 3"))
    assert project.build()["bank"].sha256 == other.build()["bank"].sha256
    monkeypatch.setattr(encoding, "WINDOW_TEXTS", 30)
    shutil.rmtree(other.output)
    assert encoded(other) == 200
    assert least_cosine(*(FeatureBank(each.output / "bank").lookup(texts) for each in (project, other))) > 0.99999


def test_a_hub_model_keeps_its_commit_and_a_rebuild_needs_no_torch_or_hub(project, monkeypatch):
    import huggingface_hub

    texts = bank_project(project, "sentence-transformers/all-MiniLM-L6-v2", count=6)
    project.build()
    loaded = "print(outcomes['bank'].status, {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules))"
    assert in_process(project, after=loaded).stdout == "reused set()\n"

    asked, download = [], huggingface_hub.snapshot_download
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: asked.append(k) or download(*a, **k))
    write_episodes(project, "episodes", ["new", *texts])
    assert encoded(project) == 1
    commit = project.json("bank/model.json")["commit"]
    assert {(each["revision"], each["local_files_only"]) for each in asked} == {(commit, True)}


def test_without_torch_the_message_says_how_to_install_it(project, model):
    bank_project(project, model)
    result = in_process(project, "sys.modules['torch'] = None", "print(outcomes['bank'].error)")
    assert "its `torch` extra" in result.stdout


def test_sources(project, model):
    project.jsonl("raw/a.jsonl", ["one", " two", "two ", "three"])
    project.jsonl("raw/test.jsonl", ["one", "four"])
    project.jsonl("qa.jsonl", [{"question": "two", "answer": "five"}, {"question": "one", "answer": "five"}])
    project.recipe(
        web={"kind": "source", "files": "raw"},
        qa={"kind": "source", "files": "qa.jsonl"},
        bank={"kind": "feature_bank", "sources": ["web", "qa"], "model": str(model)},
    )
    stats = project.build()["bank"].stats
    assert list(rows(project)) == ["one", "two", "three", "four", "five"]
    assert (stats["rows_read"], stats["rows_kept"], stats["dropped"]) == (8, 5, {"duplicate": 3})
    dropped = [
        (r["file"], r["row"], r["matched_file"], r["matched_row"]) for r in project.table("bank/dropped.parquet")
    ]
    assert dropped == [
        ("raw/a.jsonl", 2, "raw/a.jsonl", 1),
        ("raw/test.jsonl", 0, "raw/a.jsonl", 0),
        ("qa.jsonl", 1, "raw/a.jsonl", 0),
    ]
    origins = project.table("bank/documents.parquet")
    assert [row["bank_row"] for row in origins] == [0, 1, 1, 2, 0, 3, 1, 4, 0, 4]
    assert [row["split"] for row in origins[4:6]] == ["test", "test"]

    record = project.json("bank/asset.json")
    edit_json(project.output / "bank/asset.json", stats=record["stats"] | {"rows_kept": 6})
    assert list(project.failed_checks("bank")) == ["rows_balance"]


def test_a_row_that_is_not_the_encoders_fails_the_fresh_encode(project, model):
    bank_project(project, model, count=12)
    project.build()
    assert not project.failed_checks("bank")
    set_row(project.output / "bank", 5, np.load(project.output / "bank/features.f16.npy")[6])
    assert "row 5" in project.failed_checks("bank")["rows_match_fresh_encode"]
    project.build()
    project.write("build/bank/lengths.i32", np.ones(12, "<i4").tobytes())
    assert "length" in project.failed_checks("bank")["rows_match_fresh_encode"]


def test_a_stale_bank_is_not_a_damaged_one(project, model):
    bank_project(project, "model")
    shutil.copytree(model, project.root / "model")
    project.build()
    write_episodes(project, "episodes", documents(9, seed=5))
    shutil.rmtree(project.root / "model")
    assert project.verify("bank").status == "passed"


def test_a_group_in_both_splits_blocks_and_loses_no_work(project, model):
    texts = bank_project(project, model)
    project.jsonl("episodes/eval.jsonl", episodes(texts[-3:]))
    assert "'g0' in train.jsonl line 1 and eval.jsonl line 1" in project.error()
    assert "will not be published" in project.notes[0]
    write_episodes(project, "episodes", texts)
    assert encoded(project) == 0
    assert json.loads((project.output / "bank/manifest.json").read_text())["complete"]
