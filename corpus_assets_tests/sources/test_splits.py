import gzip
import hashlib
import unicodedata
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.core.arrays import strings
from corpus_assets.sources.files.listing import ListedFile
from corpus_assets.sources.files.split_names import splits_by_name
from corpus_assets.sources.format import SPLITS
from corpus_assets.sources.splits import assign_splits, hash_keys
from corpus_assets_tests.project import documents
from corpus_assets_tests.sources.files import WRITERS, delimited, error_of, json_lines, parquet, source, stats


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
    assert splits_by_name([ListedFile(f"raw/{path}", path)]).held_out.get(f"raw/{path}") == (
        split and SPLITS.index(split)
    )


def test_users_own_splits_win_and_the_build_says_so(project):
    for name in ("a.jsonl", "dev/b.jsonl", "test.jsonl"):
        project.jsonl(f"test/raw/{name}", [name])
    expected = ["train", "validation", "test"]
    assert built_splits(source(project, "test/raw", validation=0, test=0)) == expected
    assert "Held out as test, going by the name: test/raw/test.jsonl." in project.notes
    assert built_splits(source(project, "test/raw/**/*.jsonl", validation=0, test=0)) == expected
    assert built_splits(source(project, "test/raw", split="train")) == ["train"] * 3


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


@pytest.mark.parametrize("files", ["raw/test/*.jsonl", "raw/test", "raw/test/a.jsonl"])
def test_the_last_folder_of_the_root_holds_its_files_out(project, files):
    project.jsonl("raw/test/a.jsonl", ["a"])
    assert built_splits(source(project, files)) == ["test"]
    assert built_splits(source(project, files, split="train")) == ["train"]


SPLIT_FILES = {
    "c4-validation.00000-of-00008.json.gz": "validation",
    "gsm8k_test.jsonl": "test",
    "squad.test.json": "test",
    "val_data.csv": "validation",
    "dev-v2.0.json": "validation",
    "wiki.valid.txt": "validation",
    "My Test Set.JSONL": "test",
    "2024VAL3.jsonl": "validation",
    "gsm8k_test/part-0.jsonl": "test",
}


def write_named(project, name):
    ending = name.lower().removesuffix(".gz").rpartition(".")[2]
    data = {"csv": delimited([{"text": name}]), "txt": name.encode(), "md": name.encode()}.get(ending)
    data = data or json_lines([{"text": name}])
    project.write(f"raw/{name}", gzip.compress(data) if name.endswith(".gz") else data)


def splits_of(project, *names, **settings):
    for name in names:
        write_named(project, name)
    return dict(
        zip(sorted(names), built_splits(source(project, **settings or {"validation": 0, "test": 0})), strict=True)
    )


@pytest.mark.parametrize("sibling", ["c4-train.00000-of-01024.json.gz", "Wiki.TRAIN.txt"])
def test_a_split_word_counts_anywhere_in_a_name_beside_a_training_file(project, sibling):
    others = dict.fromkeys([sibling, "latest.jsonl", "contest.csv", "evaluate.jsonl", "dev-guide.md"], "train")
    assert splits_of(project, *SPLIT_FILES, *others) == SPLIT_FILES | others


@pytest.mark.parametrize("name", [*SPLIT_FILES, "train_test_split.jsonl"])
def test_with_no_training_file_beside_it_the_build_asks(project, name):
    for each in (name, "other.txt"):
        write_named(project, each)
    message = source(project).error()
    assert f"raw/{name} may be" in message
    assert f"`split: {SPLIT_FILES.get(name, 'test')}`" in message
    assert set(splits_of(project, name, "other.txt", split="train").values()) == {"train"}


def test_documents_are_named_freely(project):
    names = ("dev-guide.md", "how-to-train.md", "testing.md", "more/unit-test.txt", "more/notes.txt", "dev-docs/a.md")
    assert set(splits_of(project, *names).values()) == {"train"}


def test_a_training_file_settles_a_folder_that_names_both_splits(project):
    expected = {"train_test_split/train.jsonl": "train", "train_test_split/test.jsonl": "test"}
    assert splits_of(project, *expected) == expected


@pytest.mark.parametrize("name", ["lines.jsonl", "commas.csv", "one_group.parquet"])
def test_rows_that_state_their_split_are_held_out(project, name):
    stated = {"train": "train", "test": "test", "Dev": "validation", "test_sft": "test", "": "train", "web": "train"}
    project.write(name, WRITERS[name]([{"text": f"row {word}", "Split": word} for word in stated]))
    assert built_splits(source(project, name, validation=0, test=0)) == list(stated.values())
    assert stats(project)["unread_columns"] == {"Split": 1}
    assert set(built_splits(source(project, name, split="train"))) == {"train"}
    assert set(built_splits(source(project, name, validation=0, test=0, ignore="split"))) == {"train"}
    assert "`Split` is 'web', which is none of" in source(project, name, split_column="split").error()


def test_a_row_cannot_leave_a_held_out_file(project):
    project.jsonl("raw/dev.jsonl", [{"text": word, "meta": {"part": word}} for word in ("train", "test")])
    assert built_splits(source(project, split_column="meta.part")) == ["validation", "test"]


def test_nan_is_no_key(project):
    data = parquet([{"text": "a", "id": 1.0}, {"text": "b", "id": float("nan")}])
    assert "row 1: the `split_by` column `id` has no value" in error_of(project, "a.parquet", data, split_by="id")
