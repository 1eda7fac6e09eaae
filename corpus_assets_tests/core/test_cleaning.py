import json

import pytest

from corpus_assets.core.errors import RecipeError
from corpus_assets.core.output.cleaning import plan_cleaning, remove
from corpus_assets_tests.project import documents, shard_project


def clean(project, *names):
    with project.engine() as engine:
        cleaning = plan_cleaning(engine.recipe, names)
        remove(cleaning.removed)
    return [item.name for item in cleaning.removed], [item.name for item in cleaning.kept]


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_only_the_cache_of_replaced_files_goes(project):
    shard_project(project).jsonl("raw/more.jsonl", documents(50, seed=1))
    project.build()
    assert clean(project) == ([], [])
    project.jsonl("raw/more.jsonl", documents(50, seed=2))
    project.build()
    before = size(project.output)
    planned = json.loads(project.cli("clean", "--json", "--dry-run").stdout)
    assert size(project.output) == before
    assert "Freed" in project.cli("clean").stdout
    assert [item["name"] for item in planned["removed"]] == [".cache/rows", ".cache/tokens"]
    assert before - size(project.output) == planned["bytes_freed"] > 0
    project.edit("shards", context=32)
    project.edit("web", max_bad_rows=1)
    outcomes = project.build()
    assert (outcomes["web"].status, outcomes["web"].work["bytes_scanned"]) == ("built", 0)
    assert (outcomes["shards"].status, outcomes["shards"].work["bytes_tokenized"]) == ("built", 0)


def test_an_interrupted_build_keeps_its_work(project, monkeypatch):
    def interrupt(label, *_):
        if label == "writing":  # the shards, once all is tokenized
            raise KeyboardInterrupt

    shard_project(project)
    with monkeypatch.context() as patch:
        patch.setattr(project, "progress", interrupt)
        with pytest.raises(KeyboardInterrupt):
            project.build()
    project.write(f"build/.cache/tokens/.{'a' * 32}.partial", "half")
    assert clean(project) == (["*.partial"], [])
    assert project.build()["shards"].work["bytes_tokenized"] == 0


def test_earlier_tokenizers_go_by_name_and_the_present_one_never(project):
    shard_project(project)
    versions = []
    for vocab_size in (400, 450, 500):
        project.edit("bpe", vocab_size=vocab_size)
        versions.append(f"bpe/{project.build('bpe')['bpe'].sha256[:16]}")
    assert clean(project) == ([], sorted(versions[:2]))
    assert clean(project, versions[0]) == ([versions[0]], [versions[1]])
    assert clean(project, "bpe") == ([versions[1]], [])
    assert [f"bpe/{path.name}" for path in (project.output / ".kept/bpe").iterdir()] == [versions[2]]
    assert project.verify("bpe").status == "passed"


def test_a_published_asset_goes_once_it_has_left_the_recipe_and_is_named(project):
    shard_project(project).build()
    assert clean(project, "shards") == ([], [])
    project.recipe(web={"kind": "source", "files": "raw"})
    removed, kept = clean(project)
    assert (removed, kept[:2]) == ([".cache/tokens"], ["bpe", "shards"])
    assert "corpus-assets clean" in project.cli("clean").stdout
    assert clean(project, "bpe") == ([kept[0], kept[2]], ["shards", kept[3]])
    assert not (project.output / "bpe").exists()
    assert (project.output / "shards/train-00000.bin").exists()


@pytest.mark.parametrize("name", ["notes", "../raw", "", ".cache", "link"])
def test_what_is_not_ours_stays_even_if_named(project, name):
    shard_project(project).build("web")
    theirs = [project.write(f"build/{path}", "mine") for path in ("notes/a.txt", ".cache/pip/wheel", "film.partial")]
    (project.output / "link").symlink_to(project.output / "web")
    with pytest.raises(RecipeError, match="has no"):
        clean(project, name)
    assert clean(project) == ([], [])
    assert all(path.exists() for path in theirs)
