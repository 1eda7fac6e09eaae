import hashlib
import unicodedata
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.core.arrays import strings
from corpus_assets.sources.format import SPLITS
from corpus_assets.sources.splits import assign_splits, hash_keys, split_from_name
from corpus_assets_tests.project import documents
from corpus_assets_tests.sources.files import delimited, error_of, json_lines, parquet, source, stats


def plain_split(key, validation=0.005, test=0.005):
    normal = " ".join(unicodedata.normalize("NFKC", key).casefold().split())
    digest = int.from_bytes(hashlib.sha256(normal.encode()).digest(), "big")
    place = (digest % 1000 + Fraction(digest, 2**256)) / 1000
    first = Fraction(str(validation))
    return "validation" if place < first else "test" if place < first + Fraction(str(test)) else "train"


def fast_splits(keys, validation, test):
    return [SPLITS[split] for split in assign_splits(*hash_keys(strings(keys)), validation, test)]


def built_splits(project):
    project.build()
    return [SPLITS[row["split"]] for row in project.table("web/rows.parquet")]


KEYS = st.text() | st.text("aAß \t\n\x1f\x85\xa0\u3000ﬁＡe\u0301Σ", max_size=600)
SHARES = st.sampled_from([0, 0.005, 0.0005, 0.1234567, 0.3, 0.5])


@given(st.lists(KEYS, max_size=8), SHARES, SHARES)
def test_the_rule_is_its_plain_definition(keys, validation, test):
    assert fast_splits(keys, validation, test) == [plain_split(key, validation, test) for key in keys]


@pytest.mark.parametrize(("validation", "test"), [(0.005, 0.005), (0.0004, 0.0013), (1, 0), (0, 1), (0, 0)])
def test_the_bounds_on_many_keys(validation, test):
    keys = [str(number) for number in range(8000)]
    assert fast_splits(keys, validation, test) == [plain_split(key, validation, test) for key in keys]


def test_documents_are_split_by_their_text(project):
    texts = documents(1000, words=3)
    project.jsonl("raw/a.jsonl", texts)
    splits = built_splits(source(project))
    assert splits == [plain_split(text) for text in texts]
    assert stats(project)["splits"] == {split: splits.count(split) for split in SPLITS}


def test_conversations_are_split_by_their_first_user_turn(project):
    questions = documents(60, words=3)
    project.jsonl("raw/a.jsonl", [{"system": "s", "question": text, "answer": "a"} for text in questions])
    splits = built_splits(source(project, validation=0.3, test=0.3))
    assert splits == [plain_split(text, 0.3, 0.3) for text in questions]


def test_a_key_is_the_same_as_text_integer_or_float(project):
    for name, write, kind in (("a.jsonl", json_lines, int), ("b.csv", delimited, str), ("c.parquet", parquet, float)):
        project.write(f"raw/{name}", write([{"text": f"{name} {n}", "id": kind(n)} for n in range(30)]))
    splits = built_splits(source(project, split_by="id", validation=0.3, test=0.3))
    assert splits == [plain_split(str(number), 0.3, 0.3) for number in range(30)] * 3


def test_a_row_without_its_key_is_bad(project):
    data = json_lines([{"text": "a", "id": 1}, {"text": "b"}])
    assert "a.jsonl line 2: the `split_by` column `id` has no value" in error_of(
        project, "a.jsonl", data, split_by="id"
    )


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("test.jsonl", "test"),
        ("TEST.JSONL.GZ", "test"),
        ("test-00000-of-00001.parquet", "test"),
        ("test_sft-00000-of-00001-f7dfac4afe5b93f4.parquet", "test"),
        ("test/data-00000-of-00001.arrow", "test"),
        ("en/validation/a.txt", "validation"),
        ("valid.csv", "validation"),
        ("val_03.jsonl", "validation"),
        ("dev.tsv", "validation"),
        ("eval/a.jsonl", "validation"),
        ("dev/test.jsonl", "test"),
        ("test_parser.txt", None),
        ("tests/a.txt", None),
        ("latest.jsonl", None),
        ("values.csv", None),
        ("train.jsonl", None),
    ],
)
def test_names_that_declare_a_split(path, split):
    assert split_from_name(path.split("/")) == (split and SPLITS.index(split))


def test_users_own_splits_win_and_the_build_says_so(project):
    for name in ("a.jsonl", "dev/b.jsonl", "test.jsonl"):
        project.jsonl(f"test/{name}", [name])
    assert built_splits(source(project, "test", validation=0, test=0)) == ["train", "validation", "test"]
    assert "Held out as test, going by the name: test/test.jsonl." in project.notes
    assert built_splits(source(project, "test/**/*.jsonl", validation=0, test=0)) == ["train", "validation", "test"]
    assert built_splits(source(project, "test", split="train")) == ["train"] * 3


@pytest.mark.parametrize(
    "files",
    [
        ["raw/train", "raw/test"],
        ["raw/train/*.jsonl", "./raw/test/*.jsonl"],
        ["raw/train/a.jsonl", "raw/test/a.jsonl"],
        ["raw/b.jsonl", "raw/test/"],
        ["c.jsonl", "test"],
    ],
)
def test_a_listed_folder_is_held_out_by_name_beside_another(project, files):
    for name in ("raw/train/a.jsonl", "raw/test/a.jsonl", "raw/b.jsonl", "c.jsonl", "test/a.jsonl"):
        project.jsonl(name, [name])
    assert built_splits(source(project, files, validation=0, test=0)) == ["train", "test"]


def test_a_lone_folders_name_declares_nothing_and_the_build_says_so(project):
    for name in "ab":
        project.jsonl(f"test/{name}.jsonl", [name])
    assert built_splits(source(project, ["test/a.jsonl", "test/b.jsonl"], validation=0, test=0)) == ["train"] * 2
    assert "test/ is trained on, as only names below it count. `split: test` holds it out." in project.notes


def test_nan_is_no_key(project):
    data = parquet([{"text": "a", "id": 1.0}, {"text": "b", "id": float("nan")}])
    assert "row 1: the `split_by` column `id` has no value" in error_of(project, "a.parquet", data, split_by="id")
