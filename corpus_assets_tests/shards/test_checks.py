"""Each check fails on the damage that it is for."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus_assets_tests.project import Project, shard_project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = shard_project(Project(tmp_path_factory.mktemp("built")), count=100)
    project.build()
    return project


@pytest.fixture
def project(built, tmp_path):
    return Project(shutil.copytree(built.root, tmp_path / "copy"))


def set_token(project, position, value):
    ids = np.memmap(project.output / "shards/train-00000.bin", "<u2")
    ids[position] = value
    ids.flush()


def edit_index(project, change):
    path = project.output / "shards/train.documents.parquet"
    rows = project.table(path)
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)


def first_length(project):
    return len(project.records("shards")[0])


def cut_file(project):
    path = project.output / "shards/train-00000.bin"
    path.write_bytes(path.read_bytes()[:-128])


def train_on_a_validation_row(project):
    row = project.table("shards/validation.documents.parquet")[0]["row"]
    edit_index(project, lambda rows: rows[0].update(row=row))


@pytest.mark.parametrize(
    ("check", "damage", "message"),
    [
        ("files_match_manifest", lambda p: set_token(p, 0, 77), "train-00000.bin has another sha256"),
        ("files_match_manifest", lambda p: (p.output / "shards/test-00000.bin").unlink(), "is missing"),
        ("index_matches_stream", lambda p: edit_index(p, lambda rows: rows[3].update(start=1)), "document 3"),
        ("index_matches_stream", cut_file, "whole windows"),
        ("index_matches_stream", lambda p: set_token(p, -1, 9), "other than padding"),
        ("ids_in_range", lambda p: set_token(p, 5, 500), "id 500 at token 5"),
        ("records_end_in_eos", lambda p: set_token(p, first_length(p) - 1, 9), "document 0 does not end"),
        ("records_end_in_eos", lambda p: set_token(p, 1, 2), "document 0 is plain text"),
        ("splits_are_disjoint", train_on_a_validation_row, "its text is in validation"),
        ("rows_balance", lambda p: edit_index(p, list.pop), "unaccounted"),
        ("samples_match_reference", lambda p: set_token(p, 1, 499), "document 0 is not what raw/web.jsonl row"),
    ],
)
def test_damage_fails_its_check(built, project, check, damage, message):
    assert project.failed_checks("shards") == {}
    damage(project)
    assert message in project.failed_checks("shards")[check]
    assert project.verify("shards").status == "failed"
    assert project.status()["shards"].reasons[0].startswith("damaged")
    assert project.build()["shards"].sha256 == built.json("shards/asset.json")["sha256"]


def test_a_record_that_lost_its_bos(project):
    project.edit("shards", bos=True)
    project.build()
    set_token(project, first_length(project), 9)
    assert "document 1 does not start with BOS" in project.failed_checks("shards")["records_open_with_bos"]


def test_a_stale_asset_still_verifies(project):
    (project.root / "raw/web.jsonl").unlink()
    outcome = project.verify("shards")
    assert outcome.status == "passed"
    assert outcome.checks["samples_match_reference"].message.startswith("Not rerun")


def test_a_stray_shard_is_named(project):
    shard_project(project).build()
    project.write("build/shards/train-00007.bin", b"ab")
    assert "train-00007.bin was not built here" in project.failed_checks("shards")["index_matches_stream"]
