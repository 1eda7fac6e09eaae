"""Imported banks, and through them the checks that every bank has."""

import json

import numpy as np
import pytest

from corpus_assets.banks import lines, row_file, text_scan
from corpus_assets_tests.banks.samples import edit_json, episodes, key, record_episodes, set_row, write_foreign
from corpus_assets_tests.project import documents

TEXTS = documents(12, words=5)


@pytest.fixture
def folder(project, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 150)
    monkeypatch.setattr(lines, "BATCH_BYTES", 60)
    monkeypatch.setattr(row_file, "BLOCK_BYTES", 50)
    project.recipe(old=write_foreign(project, "old", TEXTS))
    return project.root / "old"


def failures(project):
    return {name: result.message for name, result in project.attempt()["old"].checks.items() if not result.passed}


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_import_leaves_the_files_untouched_and_follows_them(project, folder):
    before = {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in folder.iterdir()}
    first = project.build()["old"]
    assert first.stats["rows"] == 12
    assert all(result.passed for result in first.checks.values())
    assert before == {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in folder.iterdir()}
    set_row(folder, 2, 1)
    assert list(project.failed_checks("old")) == ["files_are_as_imported"]
    assert project.status()["old"].reasons == ["changed: old/features.f16.npy"]
    assert project.build()["old"].sha256 != first.sha256


@pytest.mark.parametrize(
    ("damage", "check", "message"),
    [
        (lambda f: set_row(f, 7, -0.0), "rows_are_usable", "row 7"),
        (lambda f: set_row(f, (11, 3), np.inf), "rows_are_usable", "row 11"),
        (lambda f: set_row(f, (0, 0), np.nan), "rows_are_usable", "row 0"),
        (lambda f: (f / "lengths.i32").write_bytes(bytes(44)), "counts_agree", "11 lengths"),
        (lambda f: edit_json(f / "manifest.json", encoded_rows=9), "counts_agree", "encoded_rows"),
        (lambda f: edit_json(f / "manifest.json", hidden_size=9), "counts_agree", "hidden_size"),
        (lambda f: edit_json(f / "index.json", **{key("x"): 12}), "counts_agree", "13 index entries"),
        (lambda f: edit_json(f / "index.json", **{key(TEXTS[0]): 1}), "counts_agree", "each row once"),
        (lambda f: replace(f / "texts.jsonl", '"0.4 ', '\n"0.4 '), "counts_agree", "13 lines"),
        (lambda f: replace(f / "texts.jsonl", '"0.9 ', '"0.9! '), "texts_hash_to_keys", "row 9"),
        (lambda f: replace(f / "texts.jsonl", '"0.9 ', "0.9 "), "texts_hash_to_keys", "line 10"),
        (lambda f: edit_json(f / "manifest.json", eval_sha256="0" * 64), "episode_hashes_match", "eval.jsonl"),
    ],
)
def test_damage_fails_its_check(project, folder, damage, check, message):
    damage(folder)
    assert message in failures(project)[check]
    assert not (project.output / "old").exists()


def test_an_edit_during_the_scan_leaves_no_wrong_keys_in_the_cache(project, folder, monkeypatch):
    texts, parse = (folder / "texts.jsonl").read_bytes(), text_scan._text_keys

    def edit_and_parse(piece):
        piece.path.write_bytes(texts.replace(b'"0.0 ', b'"0.! '))
        return parse(piece)

    with monkeypatch.context() as patch:
        patch.setattr(text_scan, "_text_keys", edit_and_parse)
        assert "changed while it was being read" in project.error()
    (folder / "texts.jsonl").write_bytes(texts)
    assert failures(project) == {}


@pytest.mark.parametrize(
    ("episode", "check", "message"),
    [
        ({"candidates": [{"text": "stranger"}]}, "episode_texts_have_rows", "'stranger' in eval.jsonl line 2"),
        ({"group_id": "g6"}, "groups_are_disjoint", "train.jsonl line 3 and eval.jsonl line 2"),
        ({"query": TEXTS[3]}, "queries_are_disjoint", "train.jsonl line 2 and eval.jsonl line 2"),
    ],
)
def test_episodes_fail_their_check(project, folder, episode, check, message):
    project.jsonl("old_episodes/eval.jsonl", [*episodes(TEXTS[-3:], "e"), {"query": "", "candidates": []} | episode])
    record_episodes(project, "old")
    assert list(failures(project)) == [check]
    assert message in failures(project)[check]
    assert (project.output / "old").exists() == (check == "queries_are_disjoint")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit_json(f / "manifest.json", complete=False), "not complete"),
        (lambda f: edit_json(f / "manifest.json", format_version=3), "format_version 3"),
        (lambda f: edit_json(f / "manifest.json", texts="../recipe.yaml"), "not a file beside it"),
        (lambda f: (f / "manifest.json").write_text("{}"), "missing required field"),
        (lambda f: (f / "manifest.json").unlink(), "old/manifest.json does not exist"),
        (lambda f: (f / "index.json").unlink(), "old/index.json does not exist"),
        (lambda f: (f / "index.json").write_text(json.dumps({"text": 0})), "SHA-1"),
        (lambda f: (f / "features.f16.npy").write_bytes(b""), "not a .npy file"),
        (lambda f: (f / "features.f16.npy").write_bytes((f / "features.f16.npy").read_bytes()[:-2]), "rows need"),
        (lambda f: np.save(f / "features.f16.npy", np.ones((12, 8), "f4")), "float32"),
    ],
)
def test_what_is_no_whole_bank_is_refused(project, folder, damage, message):
    damage(folder)
    assert message in project.error()


@pytest.mark.parametrize(
    "entry",
    [
        {"kind": "imported_bank", "path": "build/merged", "episodes": "old_episodes"},
        {"kind": "imported_bank", "path": "old", "episodes": "build/merged"},
        {"kind": "feature_bank", "model": "some/model", "episodes": "build/merged/"},
    ],
)
def test_an_input_in_the_entrys_own_folder_is_not_replaced(project, folder, entry):
    project.edit("merged", kind="merged_bank", banks=["old"])
    project.build()
    before = sorted((project.output / "merged").iterdir())
    project.recipe(merged=entry)
    assert "which a build replaces" in project.error()
    assert sorted((project.output / "merged").iterdir()) == before
