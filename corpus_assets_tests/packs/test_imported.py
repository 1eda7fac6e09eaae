import shutil

import numpy as np
import pytest

from corpus_assets.core.digests import stamp
from corpus_assets.packs.imported import STAGE
from corpus_assets_tests.packs.made_elsewhere import (
    TOKENIZER,
    edit_metadata,
    random_pieces,
    read_epoch,
    read_pieces,
    set_value,
    write_epoch,
    write_pack,
)
from corpus_assets_tests.project import Project


@pytest.fixture
def folder(project):
    project.recipe(old={"kind": "imported_pack", "path": "packs/old"})
    return write_pack(project.root / "packs/old", random_pieces(40, 1), random_pieces(5, 2), length_dtype="<i8")


def test_the_pack_is_hashed_and_left_untouched(project, folder, tmp_path):
    before = [stamp(path) for path in sorted(folder.rglob("*"))]
    first = project.build()["old"]
    assert all(result.passed for result in first.checks.values())
    assert (first.stats["train_pieces"], first.stats["holdout_pieces"], first.stats["holdout_epoch"]) == (40, 5, 2)
    assert [stamp(path) for path in sorted(folder.rglob("*"))] == before
    moved = Project(shutil.move(project.root, tmp_path / "moved"))
    assert moved.build()["old"].status == "reused"

    set_value(moved.root / "packs/old/tokens.npy", 3, lambda n: n ^ 1)
    assert moved.status()["old"].reasons == ["changed: tokens.npy"]
    assert "changed: tokens.npy" in moved.failed_checks("old")["pack_is_unchanged"]
    assert moved.build()["old"].sha256 != first.sha256


def test_the_holdout_is_the_recipes_else_the_metadatas_else_the_last(project, folder):
    training, holdout = read_epoch(folder, 1), read_epoch(folder, 2)
    write_epoch(folder, 1, *holdout)
    write_epoch(folder, 2, *training)
    assert "epoch_1 does not hold the same pieces" in project.error()
    edit_metadata(folder, holdout_epoch=1)
    assert project.build()["old"].stats["holdout_epoch"] == 1
    edit_metadata(folder, holdout_epoch=2)
    assert "epoch_2 is no holdout" in project.error()
    project.edit("old", holdout_epoch=1)
    assert project.build()["old"].stats["holdout_pieces"] == 5
    project.edit("old", holdout_epoch=7)
    assert "has no epoch_7" in project.error()


@pytest.mark.parametrize(
    "change", [lambda f: shutil.rmtree(f / "epoch_2"), lambda f: set_value(f / "epoch_2/doc_start.npy", 4, 1)]
)
def test_a_last_epoch_that_overlaps_training_is_no_holdout(project, folder, change):
    change(folder)
    outcome = project.build()["old"]
    assert (outcome.stats["holdout_epoch"], outcome.stats["holdout_pieces"]) == (None, 0)
    assert "overlaps epoch_0" in outcome.checks["holdout_has_pieces"].message
    assert not outcome.checks["holdout_has_pieces"].passed


def test_an_eos_that_was_added_beyond_the_vocabulary_is_in_range(project, folder):
    edit_metadata(folder, tokenizer_info=TOKENIZER | {"eos_token_id": 1002})
    set_value(folder / "tokens.npy", 0, 1002)
    assert project.build()["old"].checks["ids_in_range"].passed


def test_show_gives_ids_where_the_recipe_lacks_the_tokenizer(project, folder):
    project.build()
    shown = STAGE.show(*project.engine().as_published("old"), "validation", 3)
    assert [int(word) for word in shown.spans[0][0].split()] == read_pieces(folder, 2)[3]


def test_a_pack_in_an_entrys_own_folder_is_not_replaced(project, folder):
    project.recipe(old={"kind": "imported_pack", "path": "packs/old"}, both={"kind": "merged_pack", "packs": "old"})
    project.build()
    project.recipe(both={"kind": "imported_pack", "path": "build/both"})
    assert "Copy it elsewhere" in project.error()
    assert len(read_pieces(project.output / "both", 0)) == 40


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-10])


BROKEN = [
    ("old is not a folder", shutil.rmtree),
    ("has no tokens.npy", lambda f: (f / "tokens.npy").unlink()),
    ("has no epoch_0/doc_start.npy", lambda f: shutil.rmtree(f / "epoch_0")),
    ("epoch_old would be counted", lambda f: (f / "epoch_old").mkdir()),
    ("tokens.npy is not a whole .npy", lambda f: cut_short(f / "tokens.npy")),
    ("tokens.npy is not a whole .npy", lambda f: (f / "tokens.npy").write_bytes(b"")),
    ("tokens.npy is not a whole .npy", lambda f: np.save(f / "tokens.npy", np.array([{}]))),
    ("tokens.npy holds float64", lambda f: np.save(f / "tokens.npy", np.zeros(4))),
    ("of shape (2, 2)", lambda f: np.save(f / "tokens.npy", np.zeros((2, 2), int))),
    ("metadata.json is not valid JSON", lambda f: cut_short(f / "metadata.json")),
    ("metadata.json is not valid JSON", lambda f: edit_metadata(f, note="\udc80")),
    ("metadata.json is not valid JSON", lambda f: (f / "metadata.json").write_text("[" * 100_000)),
    ("Expected `object`", lambda f: (f / "metadata.json").write_text("[]")),
    ("$.max_seq_len", lambda f: edit_metadata(f, max_seq_len="64")),
    ("$.layout", lambda f: edit_metadata(f, layout="stream")),
    ("total_length 5", lambda f: edit_metadata(f, total_length=5)),
    ("40 starts and 3 lengths", lambda f: np.save(f / "epoch_0/doc_len.npy", np.full(3, 2))),
    ("epoch_1: piece 3 is out of range", lambda f: set_value(f / "epoch_1/doc_start.npy", 3, -1)),
    ("epoch_0: piece 3 is out of range", lambda f: set_value(f / "epoch_0/doc_len.npy", 3, 2**32 + 4)),
    ("nothing to train on", lambda f: write_epoch(f, 0, np.empty(0, int), np.empty(0, int))),
    ("the id 1000 at token 9", lambda f: set_value(f / "tokens.npy", 9, 1000)),
    ("the id -4 at token 0", lambda f: np.save(f / "tokens.npy", np.full_like(np.load(f / "tokens.npy"), -4, "i4"))),
]


@pytest.mark.parametrize(("message", "damage"), BROKEN)
def test_a_broken_pack_is_refused_by_name(project, folder, message, damage):
    damage(folder)
    assert message in project.error()
    assert not (project.output / "old").exists()
