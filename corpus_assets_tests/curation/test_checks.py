import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus_assets_tests.curation.texts import source, text


@pytest.fixture
def built(project):
    project.recipe(
        web=source(project, "web", [text(50, 0), text(50, 1), text(50, 0), text(60, 2), text(50, 3)]),
        valid=source(project, "valid", [text(50, 4), text(50, 4), text(40, 2)], "validation"),
        quiz=source(project, "quiz", [text(20, 2), text(50, 3), text(20, 5)]),
        unique={"kind": "near_dedup", "sources": ["web", "valid"]},
        clean={"kind": "decontaminate", "sources": ["web", "valid"], "against": "quiz"},
    )
    project.build()
    assert project.failed_checks("unique") == project.failed_checks("clean") == {}
    return project


def row_table(project, name, file="rows"):
    return pq.read_table(project.output / name / f"{file}.parquet")


def change_rows(project, name, **tables):
    for file, table in tables.items():
        pq.write_table(table, project.output / name / f"{file}.parquet")
    return project.failed_checks(name)


def put_back(project, name, row):
    return change_rows(
        project, name, rows=pa.concat_tables([row_table(project, name), row_table(project, "web")[row : row + 1]])
    )


def rename_matches(project, name, row):
    path = project.output / name / "dropped.parquet"
    table = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist([line | {"matched_row": row} for line in table.to_pylist()]), path)
    return project.failed_checks(name)


@pytest.mark.parametrize("name", ["unique", "clean"])
def test_a_lost_row(built, name):
    assert "unaccounted" in change_rows(built, name, rows=row_table(built, name)[1:])["rows_balance"]


@pytest.mark.parametrize("name", ["unique", "clean"])
def test_a_forgotten_held_out_row(built, name):
    assert "held_out_rows_stay_barred" in change_rows(built, name, withheld=row_table(built, name)[:0])


def test_a_kept_copy(built):
    assert "web.jsonl row 0 and web.jsonl row 2" in put_back(built, "unique", 2)["no_copies_remain"]


def test_a_training_row_with_a_withheld_text(built):
    assert "withheld" in change_rows(built, "unique", withheld=row_table(built, "unique")[:1])["no_copies_remain"]


def test_a_match_that_is_not_similar(built):
    assert "similarity is 0.00" in rename_matches(built, "unique", 1)["dropped_rows_are_similar"]


def test_a_match_that_does_not_overlap(built):
    assert "share no 13 words" in rename_matches(built, "clean", 2)["dropped_rows_overlap"]


def test_a_match_that_does_not_exist(built):
    assert "do not hold both" in rename_matches(built, "clean", 99)["dropped_rows_overlap"]


@pytest.mark.parametrize(("row", "message"), [(3, "overlaps quiz.jsonl row 0"), (4, "text of a benchmark row")])
def test_a_kept_contaminated_row(built, row, message):
    assert message in put_back(built, "clean", row)["kept_rows_are_clean"]


def test_a_changed_source_makes_the_asset_stale_and_not_damaged(built):
    built.jsonl("web.jsonl", ["other"])
    assert built.failed_checks("unique") == built.failed_checks("clean") == {}
