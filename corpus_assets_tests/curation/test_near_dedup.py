import random

import pytest

from corpus_assets.core.parallel import workers
from corpus_assets.curation.near_dedup import signatures
from corpus_assets.curation.near_dedup.build import STAGE
from corpus_assets_tests.curation.texts import chat, dedup, matches, pairs, source, text, unspaced, words


def edited(row, similarity, how):
    """Words whose runs of five have at least this Jaccard similarity to the row's, and barely more."""
    shingles = len(row) - 4
    if how == "cut":
        return row[: int(shingles * similarity) + 5]
    changes = int(shingles * (1 - similarity) / (1 + similarity) / 5)
    return [f"x{word}" if place % 5 == 4 and place < 5 * changes else word for place, word in enumerate(row)]


@pytest.mark.parametrize("how", ["cut", "replaced"])
def test_planted_pairs_are_found_and_unlike_ones_are_not(project, how):
    rng = random.Random(0)
    rows = [words(rng.choice([30, 120, 300, 1000]), seed) for seed in range(400)]
    twins = [edited(row, 0.9 if number < 300 else 0.5, how) for number, row in enumerate(rows)]
    dedup(project, [" ".join(row) for row in rows + twins])
    found = matches(project)
    assert found.items() <= {400 + number: number for number in range(300)}.items()
    assert len(found) >= 297


def test_the_account_and_the_examples(project):
    row = text(100, 0)
    outcome = dedup(project, [row, text(100, 1), row.upper().replace(" ", ",\n"), f"[a](b) | {row}", row])
    assert project.table("clean/dropped.parquet")[0] == {
        "source": "web",
        "file": "web.jsonl",
        "row": 2,
        "reason": "near_duplicate",
        "matched_file": "web.jsonl",
        "matched_row": 0,
    }
    expected = {"rows_read": 5, "rows_kept": 2, "dropped": {"near_duplicate": 3}, "clusters": 1, "largest_cluster": 4}
    assert expected.items() <= outcome.stats.items()
    assert [line["row"] for line in project.table("clean/rows.parquet")] == [0, 1]
    project.write("web.jsonl", "")  # the preview reads no source
    shown = STAGE.preview(*project.engine().as_published("clean"))["dropped_pairs"]
    assert f"| ` web.jsonl row 3 ` | ` [a](b) \\| {row[:20]}" in shown
    assert "0.98" in shown


@pytest.mark.parametrize(("threshold", "dropped"), [(0.3, {1, 2, 3}), (0.6, {1, 2}), (0.8, {1}), (1, set())])
def test_the_threshold_decides(project, threshold, dropped):
    row = words(104, 0)
    dedup(project, [" ".join(row[:size]) for size in (104, 99, 74, 34)], threshold=threshold)
    assert matches(project).keys() == dropped


def test_a_chain_keeps_its_first_row_and_names_only_similar_rows(project):
    stream = words(400, 0)
    starts = [0, 32, 8, 24, 16, 2]
    dedup(project, [" ".join(stream[start : start + 104]) for start in starts])
    assert matches(project) == {5: 0, 2: 0, 4: 2, 3: 4, 1: 3}


def test_a_huge_cluster_costs_a_few_comparisons_a_row(project, monkeypatch):
    compared, similarities = [], signatures.similarities
    monkeypatch.setattr(signatures, "similarities", lambda *a: compared.append(len(a[1])) or similarities(*a))
    template = text(40, 0)
    outcome = dedup(project, [f"{template} {number}" for number in range(5000)])
    assert outcome.stats["rows_kept"] == 1
    assert set(matches(project).values()) == {0}
    assert sum(compared) < 4 * 5000


def test_a_pair_is_found_among_many_rows_that_share_a_template(project):
    rows = [f"{text(100, 0)} {text(25, seed)}" for seed in range(1, 1001)]
    dedup(project, rows + [f"{row} and more" for row in rows[::10]])
    assert matches(project) == {1000 + number: 10 * number for number in range(100)}


def test_short_rows_match_only_equal_ones(project):
    rows = [
        "Hello world",
        "hello,  WORLD!",
        "hello",
        "2+3",
        "2*3",
        "2 + 3?",
        "...",
        "!!!",
        "😀",
        "😢",
        "...",
        "a b",
        "ab",
    ]
    dedup(project, rows)
    assert matches(project) == {1: 0, 5: 3, 10: 6}


@pytest.mark.parametrize("script", ["chinese", "kana", "thai"])
def test_text_without_spaces(project, script):
    row = unspaced(script, 300, 0)
    dedup(project, [row, unspaced(script, 300, 1), row[:150] + row[151:], row[:100] + unspaced(script, 200, 2)])
    assert matches(project) == {2: 0}


def test_long_rows_and_long_words(project):
    book, genome = text(60_000, 0), "ACGT" * 200_000
    dedup(project, [book, genome, f"Foreword. {book}", f"{genome}A", genome.lower(), "=" * 300_000, "=" * 300_001])
    assert matches(project) == {2: 0, 4: 1}


def test_conversations_are_compared_by_what_is_said(project):
    question, answer, system = text(30, 0), text(60, 1), text(500, 2)
    talks = [
        chat(question, answer),
        chat(question.replace(" ", "\n"), f"{answer} Done."),
        chat("Hi", "Yes", system=system),
        chat("Bye", "No", system=system),
        chat(*["ok"] * 8, "cat", "dog"),
        chat(*["no"] * 8, "cat", "dog"),
    ]
    project.recipe(
        talks=source(project, "talks", talks),
        web=source(project, "web", [f"{question} {answer}"]),
        clean={"kind": "near_dedup", "sources": ["talks", "web"]},
    )
    project.build()
    assert pairs(project) == [("talks.jsonl", 1, "talks.jsonl", 0), ("web.jsonl", 0, "talks.jsonl", 0)]


def test_held_out_rows_stay_and_dropped_ones_still_bar_training(project, monkeypatch):
    monkeypatch.setattr("corpus_assets.sources.format.ROW_GROUP", 2)
    first, second = text(100, 0), text(100, 1)
    project.recipe(
        web=source(project, "web", [f"{first} a", f"{second} a", text(50, 2)]),
        valid=source(project, "valid", [f"{first} b", f"{second} b"], "validation"),
        exam=source(project, "exam", [f"{first} c"], "test"),
        late=source(project, "late", [f"{first} b", text(50, 3)]),
        clean={"kind": "near_dedup", "sources": ["web", "valid", "exam"]},
        bpe={"kind": "tokenizer", "train_on": ["clean"], "vocab_size": 300},
        shards={"kind": "token_shards", "sources": ["clean", "late"], "tokenizer": "bpe"},
    )
    assert project.build()["clean"].stats["training_rows_near_held_out"] == 2
    assert pairs(project) == [
        ("web.jsonl", 0, "exam.jsonl", 0),
        ("web.jsonl", 1, "valid.jsonl", 1),
        ("valid.jsonl", 0, "exam.jsonl", 0),
    ]
    assert pairs(project, "shards") == [("late.jsonl", 0, "valid.jsonl", 0)]


def test_a_row_near_one_that_earlier_curation_withheld_is_dropped(project):
    row = text(100, 0)
    project.recipe(
        valid=source(project, "valid", [row, text(100, 1), text(100, 1)], "validation"),
        quiz=source(project, "quiz", [" ".join(row.split()[:13])]),
        web=source(project, "web", [row.split(" ", 2)[2]]),
        safe={"kind": "decontaminate", "sources": "valid", "against": "quiz"},
        once={"kind": "near_dedup", "sources": "safe"},
        clean={"kind": "near_dedup", "sources": ["web", "once"]},
    )
    assert project.build()["clean"].stats["splits"] == {"train": 0, "validation": 1, "test": 0}
    assert pairs(project) == [("web.jsonl", 0, "valid.jsonl", 0)]


def test_a_row_that_two_inputs_hold_is_kept_once(project):
    dedup(project, [text(20, 0), text(20, 0), text(20, 1)])
    project.edit("both", kind="near_dedup", sources=["clean", "web"])
    assert project.build()["both"].stats["rows_kept"] == 2


def test_no_rows(project):
    assert dedup(project, ["", " "]).stats["rows_kept"] == 0


def test_only_new_files_are_signed_and_the_result_is_that_of_a_cold_build(project, monkeypatch):
    for name in ("a", "twin"):
        project.jsonl(f"raw/{name}.jsonl", [text(50, seed) for seed in range(1100)])
    project.recipe(web={"kind": "source", "files": "raw"}, clean={"kind": "near_dedup", "sources": "web"})
    project.build()
    new = f"{text(50, 7)} more"
    project.jsonl("raw/b.jsonl", [new])
    warm = project.build()["clean"]
    assert (warm.work["bytes_hashed"], warm.stats["rows_kept"]) == (len(new), 1100)

    monkeypatch.setattr(workers, "INLINE_COST", 0)
    project.recipe(
        {"workers": 2, "output": "cold"},
        web={"kind": "source", "files": "raw"},
        clean={"kind": "near_dedup", "sources": "web"},
    )
    assert project.build()["clean"].sha256 == warm.sha256


def test_a_damaged_cache_entry_is_made_again(project):
    first = dedup(project, [text(50, 0), text(50, 0)])
    [entry] = (project.engine().store.cache / "signatures").iterdir()
    entry.write_bytes(entry.read_bytes()[::-1])
    (project.output / "clean/rows.parquet").unlink()
    again = project.build()["clean"]
    assert (again.status, again.sha256) == ("built", first.sha256)


def test_conversations_are_alike_only_if_their_replies_are_too(project):
    rows = [{"context": text(400, 0), "question": text(8, n), "answer": text(3, -n)} for n in range(1, 51)]
    dedup(project, [*rows, rows[7] | {"question": rows[7]["question"] + " please"}])
    assert matches(project) == {50: 7}
