"""Which files a source reads."""

import hashlib
import json
import os

import pytest

from corpus_assets.core.errors import RecipeError
from corpus_assets_tests.sources.files import file_records, kept_texts, source, stats


def names(project, files="raw", **settings):
    source(project, files, **settings).build()
    return [file["name"] for file in file_records(project)]


@pytest.fixture
def tree(project):
    for name in ("raw/b.jsonl", "raw/a.jsonl", "raw/x/c.jsonl", "raw/[1].jsonl", "raw/.hidden/d.jsonl"):
        project.jsonl(name, [name])
    return project


def test_folders_globs_and_lists(tree):
    assert names(tree) == ["raw/[1].jsonl", "raw/a.jsonl", "raw/b.jsonl", "raw/x/c.jsonl"]
    assert names(tree, "raw/**") == names(tree, "./raw/")
    assert names(tree, ["raw/b.jsonl", "raw/?.jsonl", "raw/x/../a.jsonl"]) == ["raw/b.jsonl", "raw/a.jsonl"]
    assert names(tree, "raw/[1].jsonl") == ["raw/[1].jsonl"]
    assert names(tree, "*/x*") == ["raw/x/c.jsonl"]
    assert names(tree, str(tree.root / "raw/x")) == [str(tree.root / "raw/x/c.jsonl")]


@pytest.mark.parametrize("exclude", [["x", "a.jsonl"], ["raw/x/", "raw/a.*"], "[ac].jsonl"])
def test_exclude(tree, exclude):
    assert names(tree, exclude=exclude) == ["raw/[1].jsonl", "raw/b.jsonl"]


@pytest.mark.parametrize("files", [".", "**/*"])
def test_a_downloaded_dataset_beside_the_recipe(project, files):
    project.jsonl("data/a.jsonl", ["a"])
    others = ["LICENSE.txt", "README.md", "data/_SUCCESS", "data/b.jsonl.lz4", "dataset_info.json"]
    for name in others:
        project.write(name, "not data")
    assert names(project, files) == ["data/a.jsonl"]
    assert all(name in project.notes[0] for name in others)
    assert project.build()["web"].status == "reused", "the output folder is not an input"


def test_other_text_files_beside_tables_are_read_with_a_note(project):
    project.jsonl("raw/a.jsonl", ["a"])
    project.write("raw/essay.txt", "b")
    assert kept_texts(source(project)) == ["a", "b"]
    assert "Read as one document each: raw/essay.txt." in project.notes[0]


def test_a_readme_that_is_named_is_read(project):
    project.jsonl("raw/a.jsonl", ["a"])
    project.write("raw/README.md", "b")
    assert kept_texts(source(project, ["raw", "raw/README.md"])) == ["a", "b"]


def test_any_ending_can_be_read_with_format(project):
    project.write("main.py", "print()")
    assert "only main.py" in source(project, "main.py").error()
    assert kept_texts(source(project, ".", format="text")) == ["print()"]


def test_links(project):
    project.jsonl("elsewhere/a.jsonl", ["a"])
    (project.root / "raw").mkdir()
    (project.root / "raw/linked").symlink_to("../elsewhere")
    (project.root / "raw/loop").symlink_to(".")
    (project.root / "raw/output").symlink_to("../build")
    os.mkfifo(project.root / "raw/pipe.jsonl")
    assert names(project) == ["raw/linked/a.jsonl"]
    assert project.build()["web"].status == "reused"
    (project.root / "raw/b.jsonl").symlink_to("gone")
    assert "raw/b.jsonl is a broken link" in project.error()


def test_a_name_that_is_not_utf8(project):
    project.jsonl(os.fsdecode(b"raw/caf\xe9.jsonl"), ["a"])
    assert "Rename it" in source(project).error()


def test_a_folder_saved_by_datasets(project):
    import datasets

    rows = {"train": ["a", "b", "c"], "test": ["d"]}
    saved = datasets.DatasetDict({split: datasets.Dataset.from_dict({"text": texts}) for split, texts in rows.items()})
    saved.save_to_disk(project.root / "raw", num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(project.root / "raw").map(lambda row: {"text": row["text"].upper()})
    assert list(project.root.glob("raw/train/cache-*.arrow"))
    assert kept_texts(source(project)) == ["d", "a", "b", "c"]
    assert stats(project)["splits"] == {"train": 3, "validation": 0, "test": 1}
    saved.save_to_disk(project.root / "raw")
    assert "two calls of `save_to_disk`" in project.error()


@pytest.mark.parametrize(
    "files", ["s3://AKID:hunter2/x@bucket/a", "gs://bucket/a?token=hunter2", "https://u:hunter2@127.0.0.1/a.jsonl"]
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(project, files):
    with pytest.raises(RecipeError, match=r"assets\.web\.files") as refusal:
        source(project, files).engine()
    assert "hunter2" not in str(refusal.value)


LISTINGS = {
    "raw/SHA256SUMS.txt": lambda hashes: "".join(f"{sha256}  {name}\n" for name, sha256 in hashes.items()),
    "sums": lambda hashes: "\ufeff# ours\r\n" + "".join(f"{h.upper()} *./raw/{n}\r\n" for n, h in hashes.items()),
    "raw/manifest.json": json.dumps,
    "list.json": lambda hashes: json.dumps({"files": [{"name": n, "sha256": h} for n, h in hashes.items()]}),
}


@pytest.mark.parametrize("manifest", LISTINGS)
def test_files_must_match_the_manifest(project, manifest):
    paths = {name: project.jsonl(f"raw/{name}", [name]) for name in ("a.jsonl", "x/b.jsonl")}
    hashes = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items()}
    project.write(manifest, LISTINGS[manifest](hashes))
    assert names(project, manifest=manifest) == ["raw/a.jsonl", "raw/x/b.jsonl"]
    project.write(manifest, LISTINGS[manifest](hashes | {"a.jsonl": "0" * 64}))
    assert f"raw/a.jsonl has sha256 {hashes['a.jsonl']}, not 000" in project.error()
    project.write(manifest, LISTINGS[manifest](hashes))
    paths["a.jsonl"].rename(project.root / "raw/c.jsonl")
    assert "raw/c.jsonl is not listed" in project.error()
    assert "a.jsonl is missing" in project.error()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("sums", None, "is not a file"), ("sums", "abc  a.jsonl", "sums line 1"), ("m.json", "[1]", "does not list")],
)
def test_an_unusable_manifest(project, name, text, message):
    project.jsonl("raw/a.jsonl", ["a"])
    if text:
        project.write(name, text)
    assert message in source(project, manifest=name).error()


def test_a_manifest_may_list_what_is_not_data(project):
    paths = [project.jsonl("raw/a.jsonl", ["a"]), project.write("raw/README.md", "about")]
    project.write("raw/SHA256SUMS", "".join(f"{hashlib.sha256(p.read_bytes()).hexdigest()}  {p.name}\n" for p in paths))
    assert names(project, manifest="raw/SHA256SUMS") == ["raw/a.jsonl"]


def test_a_rule_from_the_recipes_folder(project):
    for name in ("raw/a.jsonl", "raw/old/b.jsonl", "raw/raw/a.jsonl"):
        project.jsonl(name, [name])
    assert names(project, exclude=["./raw/a.jsonl", "./raw/old/"]) == ["raw/raw/a.jsonl"]
