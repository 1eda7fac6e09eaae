"""Each check fails when what it guards is damaged."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus_assets.sft import derived, encoding
from corpus_assets.sources.ledger import DropLedger
from corpus_assets_tests.sft.packs import arrays, dialogues, sft_project


@pytest.fixture
def built(project):
    sft_project(project, dialogues(12), source={"validation": 0.3}, sequence_length=512).build()
    return project


def damaged(project, change):
    """The checks that fail once `change` has been given the ids, the mask and the first conversation's length."""
    ids, mask = arrays(project)
    change(ids, mask, project.table("sft/train.documents.parquet")[0]["length"])
    ids.tofile(project.output / "sft/train.input_ids.bin")
    mask.tofile(project.output / "sft/train.loss_mask.bin")
    return project.failed_checks("sft")


@pytest.mark.parametrize(
    ("change", "check", "message"),
    [
        (lambda ids, mask, n: ids.put(5, 60_000), "records_are_whole", "outside the vocabulary"),
        (lambda ids, mask, n: ids.put(-1, 5), "records_are_whole", "other than padding"),
        (lambda ids, mask, n: ids.put(5, ids[5] + 1), "samples_match_transformers", "train document 0"),
        (lambda ids, mask, n: mask[:n].fill(0), "conversations_have_targets", "no trained token"),
        (lambda ids, mask, n: mask.put(n - 2, 2), "conversations_have_targets", "other than 0 or 1"),
        (lambda ids, mask, n: mask.put(-1, 1), "conversations_have_targets", "padding that is trained"),
        (lambda ids, mask, n: mask.put(0, 1), "conversations_have_targets", "trained tokens, not"),
        (lambda ids, mask, n: mask.put(6, 1), "only_replies_are_trained", "not the assistant's"),
        (lambda ids, mask, n: np.copyto(mask[:n], np.roll(mask[:n], 1)), "only_replies_are_trained", "of its replies"),
    ],
)
def test_damaged_tokens(built, change, check, message):
    assert message in damaged(built, change)[check]


@pytest.mark.parametrize(("ids", "mask", "message"), [(0, 1, "unequal"), (2, 1, "partial"), (1024, 512, "disagree")])
def test_files_cut_short(built, ids, mask, message):
    for name, missing in (("input_ids", ids), ("loss_mask", mask)):
        path = built.output / f"sft/train.{name}.bin"
        path.write_bytes(path.read_bytes()[: -missing or None])
    assert message in built.failed_checks("sft")["records_are_whole"]


def test_a_damaged_index(built):
    rows, path = built.table("sft/train.documents.parquet"), built.output / "sft/train.documents.parquet"
    rows[0] |= {"start": 500, "row": built.table("sft/validation.documents.parquet")[0]["row"]}
    pq.write_table(pa.Table.from_pylist(rows), path)
    failed = built.failed_checks("sft")
    assert "spans two records" in failed["records_are_whole"]
    assert "is in validation" in failed["splits_are_disjoint"]
    pq.write_table(pa.Table.from_pylist(rows[1:]), path)
    assert "rows_balance" in built.failed_checks("sft")


def test_a_fault_in_the_masking_itself_is_not_published(project, monkeypatch, request):
    monkeypatch.setattr(derived.Deriver, "_start", lambda *_: 0)
    monkeypatch.setattr("corpus_assets.sft.masks._require_only_replies", lambda *_: None)
    request.addfinalizer(encoding.tools_of.cache_clear)
    assert "not the assistant's" in sft_project(project, dialogues(1)).error()
    assert not (project.output / "sft").exists()


@pytest.mark.parametrize(
    ("name", "check"), [("sft", "undesirable_rows_are_left_out"), ("shards", "flagged_rows_are_left_out")]
)
def test_an_undesirable_row_that_the_builder_kept_is_not_published(project, monkeypatch, name, check):
    monkeypatch.setattr(DropLedger, "drop_undesirable", lambda _: None)
    sft_project(project, [row | {"label": False} for row in dialogues(2)])
    project.edit("shards", kind="token_shards", sources=["chat"], tokenizer="tok")
    assert f"{check} failed" in project.error(name)
