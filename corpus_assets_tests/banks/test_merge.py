import hashlib
import json
import shutil
import threading
import time

import numpy as np
import pytest

from corpus_assets.banks import lines, row_file
from corpus_assets.banks.merge import build as merge
from corpus_assets.banks.merge import checks as merge_checks
from corpus_assets.core import direct
from corpus_assets.core.parallel import workers
from corpus_assets_tests.banks.samples import (
    edit_json,
    episodes,
    record_episodes,
    rows_by_text,
    save_model,
    set_row,
    vector,
    write_episodes,
    write_foreign,
)
from corpus_assets_tests.project import documents

A = [*documents(20, words=5), "line\u2028break", "a\ud83db", "last"]
B = [*documents(9, seed=1, words=5), A[4], A[2], *documents(7, seed=2, words=5), A[20]]
OURS = {"encoder_fingerprint": "f" * 40, "precision": "float32"}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 300)
    monkeypatch.setattr(lines, "BATCH_BYTES", 100)
    monkeypatch.setattr(row_file, "BLOCK_BYTES", 100)


def two_banks(project, a=None, b=None, **fields):
    project.recipe(
        a=write_foreign(project, "a", A, **a or {}),
        b=write_foreign(project, "b", B, **b or {}),
        both={"kind": "merged_bank", "banks": ["a", "b"], **fields},
    )


def episode_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def test_rows_are_copied_in_order_and_duplicates_skipped(project):
    two_banks(project)
    (project.root / "b/lengths.i32").unlink()
    outcome = project.build()["both"]
    texts = list(dict.fromkeys([*A, *B]))
    assert list(rows_by_text(project.output / "both").items()) == [(text, vector(text).tobytes()) for text in texts]
    lengths = np.fromfile(project.output / "both/lengths.i32", "<i4").tolist()
    assert lengths == [len(text.split()) for text in A] + [0] * 16
    assert (outcome.stats["rows"], outcome.stats["duplicate_rows_skipped"]) == (39, 3)

    manifest = project.json("both/manifest.json")
    for split, count in (("train", 13), ("eval", 2)):
        data = b"".join((project.root / f"{name}_episodes/{split}.jsonl").read_bytes() for name in "ab")
        assert (project.output / f"both/{split}.jsonl").read_bytes() == data
        digest = hashlib.sha256(data).hexdigest()
        assert manifest["datasets"][split] == {"path": f"{split}.jsonl", "episodes": count, "sha256": digest}
        assert manifest[f"{split}_sha256"] == digest
    shared = {"hidden_size": 8, "dtype": "float16_memmap", "manifest_model_path": "some/model"}
    assert manifest["sources"] == [{"name": n, "path": n, "rows": r, **shared} for n, r in (("a", 23), ("b", 19))]
    assert manifest["verification"] == {
        "spot_checked_rows": 39,
        "spot_check_mismatches": 0,
        "zero_rows": 0,
        "dataset_texts_without_bank_row": 0,
        "passed": True,
    }
    assert (manifest["complete"], manifest["text_count"], manifest["model_path"]) == (True, 39, "some/model")


@pytest.mark.parametrize("hidden", [1, 383, 2560])
def test_rows_of_any_width_cross_the_write_buffers(project, monkeypatch, hidden):
    monkeypatch.setattr(direct, "BUFFER_BYTES", direct.PAGE)
    two_banks(project, {"hidden": hidden}, {"hidden": hidden})
    project.build()
    assert rows_by_text(project.output / "both") == {text: vector(text, hidden).tobytes() for text in [*A, *B]}
    assert project.verify("both").status == "passed"


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"])
def test_files_as_users_save_them_fuse_no_lines(project, ending):
    two_banks(project)
    project.build()
    clean, train = project.json("both/asset.json")["files"], episode_lines(project.output / "both/train.jsonl")
    for name in "ab":
        for path in [*project.root.glob(f"{name}_episodes/*"), project.root / name / "texts.jsonl"]:
            gap = b"\r\n" if path.name == "texts.jsonl" else b"\r\n\r\n"
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().rstrip().replace(b"\n", gap) + ending)
        record_episodes(project, name)
        index = project.root / name / "index.json"
        index.write_text(json.dumps(json.loads(index.read_text()), indent=2, sort_keys=True), "utf-8-sig")
    project.build()
    assert episode_lines(project.output / "both/train.jsonl") == train
    for name in ("features.f16.npy", "index.json", "texts.jsonl", "lengths.i32"):
        assert project.json("both/asset.json")["files"][name] == clean[name]


@pytest.mark.parametrize(
    ("a", "b", "model_path", "message"),
    [
        ({}, {"model_path": "other/model"}, None, "set `model_path`"),
        ({}, {"hidden": 6}, "one", "hidden_size"),
        ({}, {"max_key_tokens": 64}, "one", "max_key_tokens"),
        (OURS, OURS | {"encoder_fingerprint": "e" * 40}, "one", "different models"),
        (OURS, OURS | {"precision": "bfloat16"}, "one", "precision"),
    ],
)
def test_banks_of_two_encoders_are_refused(project, a, b, model_path, message):
    two_banks(project, a, b, model_path=model_path)
    assert message in project.error()


def test_a_merge_with_a_bank_that_has_no_fingerprint_still_refuses_other_weights(project):
    two_banks(project, OURS, {})
    project.build()
    assert "encoder_fingerprint" not in project.json("both/manifest.json")
    project.edit("c", **write_foreign(project, "c", documents(9, seed=9), **OURS | {"encoder_fingerprint": "e" * 40}))
    project.edit("three", kind="merged_bank", banks=["both", "c"])
    assert "different models" in project.error()


def test_model_path_names_one_model_spelled_twice(project):
    two_banks(project, b={"model_path": "/models/model"}, model_path="mine")
    project.build()
    assert project.json("both/manifest.json")["model_path"] == "mine"


@pytest.mark.parametrize(
    ("a", "b", "shift", "accepted"),
    [
        (OURS, OURS, 0.005, True),
        (OURS, OURS, 0.08, False),
        (OURS | {"precision": "bfloat16"}, OURS | {"precision": "bfloat16"}, 0.08, True),
        (OURS | {"precision": "bfloat16"}, OURS | {"precision": "bfloat16"}, 1, False),
        (OURS, {}, 0.08, False),
        ({}, {}, 0.001, True),
        ({}, {}, 0.08, False),
    ],
)
def test_one_text_with_two_rows(project, a, b, shift, accepted):
    two_banks(project, a, b)
    set_row(project.root / "b", (10, 0), vector(A[2])[0] + shift)
    if accepted:
        assert project.build()["both"].stats["duplicate_rows_inexact"] == 1
        assert rows_by_text(project.output / "both")[A[2]] == vector(A[2]).tobytes()
    else:
        assert all(place in project.error() for place in ("a row 2", "b row 10"))


def test_workers_compare_the_duplicates(project, monkeypatch):
    monkeypatch.setattr(workers, "INLINE_COST", 0)
    two_banks(project, OURS, OURS)
    project.write("recipe.yaml", project.path.read_text().replace("workers: 1", "workers: 2"))
    set_row(project.root / "b", (10, 0), vector(A[2])[0] + 0.005)
    assert project.build()["both"].stats["duplicate_rows_inexact"] == 1
    set_row(project.root / "b", 18, 1)
    assert all(place in project.error() for place in ("a row 20", "b row 18"))


def test_group_ids_are_scoped_to_their_bank_through_merges_and_imports(project):
    two_banks(project)
    project.jsonl("b_episodes/train.jsonl", episodes(B[:-3], "e"))
    project.jsonl("b_episodes/eval.jsonl", episodes(B[-3:], "g"))
    record_episodes(project, "b")
    project.build()
    shutil.copytree(project.output / "both", project.root / "copy")
    project.edit("again", kind="imported_bank", path="copy", episodes="copy")
    project.edit("c", **write_foreign(project, "c", [A[-3], *documents(5, seed=3)]))
    project.edit("all", kind="merged_bank", banks=["c", "again", "both"])
    outcome = project.build()["all"]
    assert (outcome.stats["rows"], outcome.stats["duplicate_rows_skipped"]) == (44, 40)
    assert [name for name, result in outcome.checks.items() if not result.passed] == ["queries_are_disjoint"]


def test_damage_fails_the_proof(project):
    two_banks(project)
    project.build()
    set_row(project.output / "both", (30, 1), 0.5)
    failed = project.failed_checks("both")
    assert set(failed) == {"files_match_manifest", "rows_equal_sources"}
    assert "row 30 from b row 7" in failed["rows_equal_sources"]
    set_row(project.output / "both", 31, 0)
    assert "row 31" in project.failed_checks("both")["rows_are_usable"]
    project.build()
    project.write("build/both/lengths.i32", bytes(4 * 39))
    assert "rows_equal_sources" in project.failed_checks("both")
    stats = project.build()["both"].stats
    edit_json(project.output / "both/asset.json", stats=stats | {"duplicate_rows_skipped": 2})
    assert list(project.failed_checks("both")) == ["duplicates_agree"]


def test_a_wrong_copy_is_never_published(project, monkeypatch):
    two_banks(project)
    blocks = merge._feature_blocks
    monkeypatch.setattr(
        merge, "_feature_blocks", lambda *a: (b if type(b) is bytes else b[::-1].copy() for b in blocks(*a))
    )
    assert all(check in project.error() for check in ("rows_equal_sources", "spot_checks_passed"))
    assert not (project.output / "both").exists()


def test_a_row_that_the_disk_gives_back_wrong_is_never_published(project, monkeypatch):
    two_banks(project)
    write = merge.write_hashed

    def write_badly(job, path, blocks, **options):
        sha256 = write(job, path, blocks, **options)
        if path.name == "features.f16.npy":
            set_row(path.parent, (31, 2), 0.5)
        return sha256

    monkeypatch.setattr(merge, "write_hashed", write_badly)
    monkeypatch.setattr(merge_checks, "SPOT_ROWS", 1)
    assert "first row 31 from b row 8" in project.error()
    assert not (project.output / "both").exists()


def test_a_line_lost_in_the_copy_is_never_published(project, monkeypatch):
    two_banks(project)
    monkeypatch.setattr(merge, "kept_lines", lambda path, keep: lines.kept_lines(path, np.roll(keep, 1)))
    assert all(check in project.error() for check in ("texts_hash_to_keys", "episode_texts_have_rows", "spot_checks"))


def test_an_interrupt_does_not_wait_for_the_small_files(project, monkeypatch):
    begun, finished = threading.Event(), []

    def slow_lines(*_):
        for _ in range(1000):
            begun.set()
            time.sleep(0.01)
            yield b'""\n'
        finished.append(True)

    def interrupted(*_):
        begun.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(merge, "kept_lines", slow_lines)
    monkeypatch.setattr(merge, "_feature_blocks", interrupted)
    two_banks(project)
    with pytest.raises(KeyboardInterrupt):
        project.build()
    assert not finished


def test_the_read_back_shows_progress(project, monkeypatch):
    two_banks(project)
    project.build()
    shown = []
    monkeypatch.setattr(project, "progress", lambda *step: shown.append(step))
    project.verify("both")
    assert [step[1:] for step in shown if step[0] == "checking rows"] == [(row, 39) for row in range(0, 39, 6)]


def test_a_changed_import_leaves_the_merge_stale_and_whole(project):
    two_banks(project)
    project.build()
    set_row(project.root / "a", 0, 1)
    assert project.verify("both").status == "passed"
    assert project.status()["both"].status == "stale"


def test_encoded_banks_merge(project, model):
    write_episodes(project, "a", A)
    project.jsonl("b.jsonl", B)
    project.recipe(
        raw={"kind": "source", "files": "b.jsonl"},
        a={"kind": "feature_bank", "episodes": "a", "model": str(model)},
        b={"kind": "feature_bank", "sources": "raw", "model": str(model)},
        both={"kind": "merged_bank", "banks": ["a", "b"]},
    )
    assert project.build()["both"].work["rows_encoded"] == 0
    a, b, both = (rows_by_text(project.output / name) for name in ("a", "b", "both"))
    assert both == b | a
    assert (project.output / "both/train.jsonl").read_bytes() == (project.root / "a/train.jsonl").read_bytes()
    assert project.cli("show", "both", "22").stdout.rstrip().endswith("last")

    project.edit("b", model=str(save_model(project.root / "other", seed=1)))
    project.edit("both", model_path="one")
    assert "different models" in project.error()
