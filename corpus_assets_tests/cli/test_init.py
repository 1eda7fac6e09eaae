import json
import subprocess
from pathlib import Path

import pytest
import yaml

from corpus_assets.cli import findings
from corpus_assets.cli.init import run_init
from corpus_assets.cli.terminal import CLOSE, OPEN
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.sources.format import SPLITS
from corpus_assets_tests.project import COMMAND, documents
from corpus_assets_tests.sources.files import delimited, parquet

TEXTS = documents(40, words=10)


@pytest.fixture
def init(project, monkeypatch, capsys):
    """Runs `init` in the project, and gives the entries that it wrote and what it printed."""
    project.root.mkdir()
    monkeypatch.chdir(project.root)

    def run(*paths):
        run_init(paths, Path("recipe.yaml"))
        return yaml.safe_load(project.path.read_text())["assets"], capsys.readouterr().out

    return run


def test_the_command_says_what_it_found_and_its_recipe_builds(project):
    project.jsonl("my data/a.jsonl", [{"id": 1, "text": text} for text in TEXTS])
    result = subprocess.run([*COMMAND, "init", "my data"], cwd=project.root, capture_output=True, text=True, check=True)
    for fact in ("documents: text from 'text'", "id, text", "rows     40", "in 1 file (jsonl)", "build recipe.yaml"):
        assert fact in result.stdout
    assert project.build()["shards"].stats["rows_kept"] == 40


def test_a_folder_of_several_shapes(project, init):
    turns = [[{"from": "human", "value": text}, {"from": "gpt", "value": "ok"}] for text in TEXTS]
    project.jsonl("raw/web.jsonl", TEXTS)
    project.write("raw/news[1].csv", delimited([{"title": "t", "body": text} for text in documents(40, seed=1)]))
    project.write("raw/chat/a.parquet", parquet([{"dialog": dialog} for dialog in turns]))
    project.jsonl("raw/math.jsonl", [{"problem": f"sum {text}", "solution": "2"} for text in TEXTS])
    project.jsonl("raw/alpaca.jsonl", [{"instruction": f"do {text}", "output": "o", "text": "x"} for text in TEXTS])
    project.write("raw/meta.json", json.dumps({"description": "about"}, indent=2))
    project.write("raw/README.md", "about")
    assets, printed = init("raw")
    named = [{key: entry[key] for key in entry.keys() & {"text", "messages", "prompt"}} for entry in assets.values()]
    for columns in ({"text": "body"}, {"messages": "dialog"}, {"prompt": "problem"}, {"prompt": "instruction"}):
        assert columns in named
    assert "Not data, so not read: raw/README.md, raw/meta.json." in printed
    outcomes = project.build()
    assert (outcomes["shards"].stats["rows_read"], outcomes["sft"].stats["rows_read"]) == (80, 120)


def test_bad_rows_are_allowed_for_and_told(project, init):
    project.write("a.jsonl", '{"text": "one"}\nbroken\n{"text": "two"}\n')
    assets, printed = init("a.jsonl")
    assert assets["a"]["max_bad_rows"] == 1
    assert "broken JSON" in printed
    project.build()


def test_a_test_file_is_trained_on_only_if_there_is_nothing_else(project, init):
    project.jsonl("test.jsonl", TEXTS[:20])
    project.jsonl("train.jsonl", TEXTS[20:])
    assert "split" not in init("test.jsonl", "train.jsonl")[0]["test"]
    project.path.unlink()
    assert init("test.jsonl")[0]["test"]["split"] == "train"
    project.build()


@pytest.mark.parametrize("column", ["no", "a: b # c", "x\n  split: test", "\x1b[2J\u2028", "123"])
@pytest.mark.parametrize("folder", ["report", "2024", "build", "日本語"])
def test_odd_names_stay_names(project, init, folder, column):
    project.jsonl(f"{folder}/a.jsonl", [{column: text} for text in TEXTS])
    assets, printed = init(folder)
    name = next(iter(assets))
    assert assets[name] == {"kind": "source", "files": folder, "text": column}
    assert "\x1b" not in printed
    assert project.build(name)[name].stats["rows_kept"] == 40


def test_paths_are_relative_to_the_recipe(project, init):
    project.write("docs/a.md", "words")
    run_init(["docs"], Path("new/r.yaml"))
    assert yaml.safe_load(Path("new/r.yaml").read_text())["assets"]["docs"]["files"] == "../docs"


def test_large_inputs_are_estimated(project, init, monkeypatch):
    for name in "abcd":
        project.jsonl(f"raw/{name}.jsonl", TEXTS)
    monkeypatch.setattr(findings, "MEASURED_BYTES", 1)
    assert "rows     about 160" in init("raw")[1]


def test_refusals_write_nothing(project, init):
    project.write("numbers.jsonl", '{"a": 1}\n')
    with pytest.raises(RecipeError, match="nowhere does not exist"):
        init("nowhere")
    with pytest.raises(RecipeError, match="ftp:// is not read"):
        init("ftp://127.0.0.1/a")
    with pytest.raises(CorpusError, match="no rows of text"):
        init("numbers.jsonl")
    assert not project.path.exists()
    project.write("recipe.yaml", "mine")
    with pytest.raises(RecipeError, match="exists already"):
        init("numbers.jsonl")
    assert project.path.read_text() == "mine"


def test_a_benchmark_beside_a_corpus_stays_held_out(project, init):
    project.jsonl("web.jsonl", TEXTS)
    project.jsonl("math/test.jsonl", [{"question": "1 + 1?", "answer": "2"}])
    assert list(init("web.jsonl", "math")[0]) == ["web", "math", "unique_documents", "bpe", "shards"]
    assert project.build()["math"].stats["splits"]["test"] == 1


def test_paths_as_a_shell_gives_them_for_a_star(project, init):
    for number in range(8):
        project.jsonl(f"raw/part-{number}.jsonl", TEXTS[number:32:8])
    project.jsonl("raw/test/a.jsonl", TEXTS[32:])
    for name in ("LICENSE", "README.md", "_SUCCESS"):
        project.write(f"raw/{name}", "about")
    assets, printed = init(*sorted(Path("raw").iterdir()))
    assert assets["raw"]["files"] == "raw/*.jsonl"
    assert assets["test"] == {"kind": "source", "files": "raw/test"}
    assert "Not data, so not read: raw/LICENSE, raw/README.md, raw/_SUCCESS." in printed
    outcomes = project.build()
    assert (outcomes["shards"].stats["rows_read"], outcomes["test"].stats["splits"]["test"]) == (40, 8)


def test_a_choice_of_files_is_not_widened(project, init):
    paths = [project.jsonl(f"raw/{number}.jsonl", TEXTS[number::8]) for number in range(8)]
    assert len(init(*paths[:7])[0]["unique_documents"]["sources"]) == 7


def test_a_file_is_not_excluded_with_its_namesake(project, init):
    project.jsonl("train.jsonl", TEXTS)
    for name in ("train", "more"):
        project.jsonl(f"chat/{name}.jsonl", [{"question": f"{name} {text}", "answer": "a"} for text in TEXTS])
    init(".")
    assert sum(outcome.stats["rows_read"] for outcome in project.build("data", "data_data").values()) == 120


def test_a_long_first_row_does_not_make_a_file_of_settings(project, init):
    project.jsonl("raw/a.jsonl", [{"body": text} for text in TEXTS])
    project.jsonl("raw/b.jsonl", [{"body": "word " * 250_000}, {"body": "short"}])
    assert "exclude" not in init("raw")[0]["raw"]


def test_what_will_be_trained_on_and_what_is_not_read(project, init):
    project.jsonl(
        "qa.jsonl", [{"question": text, "context": "A passage.", "answer": "Yes.", "mood": 1} for text in TEXTS]
    )
    printed = init("qa.jsonl")[1]
    for fact in ("context from 'context'", "not read mood (40 rows)", "A passage.", f"{OPEN}Yes.{CLOSE}"):
        assert fact in printed


def test_no_held_out_row_has_a_twin_in_training(project, init):
    texts = [text for text in documents(600, words=30) if len(text.split()) > 8]
    project.jsonl("web.jsonl", [*texts, *(f"{text}." for text in texts)])
    init("web.jsonl")
    project.build()
    train, *held_out = (
        {row["row"] % len(texts) for row in project.table(f"shards/{split}.documents.parquet")} for split in SPLITS
    )
    assert all(held_out)
    assert not train & set().union(*held_out)


def test_a_separator_is_proposed(project, init):
    project.write("stories.txt", "".join(f"{text}\n<|endoftext|>\n" for text in documents(50)))
    assert init("stories.txt")[0]["stories"]["separator"] == "<|endoftext|>"
    assert project.build()["stories"].stats["rows_kept"] == 50


def test_attributes_beside_documents_are_not_text(project, init):
    ids = [f"https://example.org/page/{number}" for number in range(40)]
    project.jsonl("dolma/documents/a.jsonl", [{"id": id, "text": text} for id, text in zip(ids, TEXTS, strict=True)])
    project.jsonl(
        "dolma/attributes/a.jsonl", [{"id": id, "source": "web", "attributes": {"en": [[0, 5, 1]]}} for id in ids]
    )
    init("dolma")
    assert project.build()["shards"].stats["rows_read"] == 40


def test_rows_that_are_all_bad_give_their_cause(project, init):
    project.jsonl("a.jsonl", [{"conversations": [{"from": "narrator", "value": text}]} for text in TEXTS])
    with pytest.raises(CorpusError, match="`conversations` has the role 'narrator'"):
        init("a.jsonl")
    assert not project.path.exists()
