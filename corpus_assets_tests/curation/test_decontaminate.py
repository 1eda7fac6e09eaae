import pytest

from corpus_assets.core.parallel import workers
from corpus_assets.curation.decontaminate import overlap
from corpus_assets.curation.decontaminate.build import STAGE
from corpus_assets_tests.curation.texts import chat, decontaminate, matches, pairs, source, text, unspaced, words

QUESTION = words(30, 0)


def quoting(count, seed=1):
    return " ".join([*words(20, seed), *QUESTION[5 : 5 + count], *words(20, seed + 1)])


@pytest.mark.parametrize("n", [1, 8, 13])
def test_n_words_in_a_row_match_and_one_fewer_do_not(project, n):
    rows = [quoting(n - 1), quoting(n), quoting(n).upper().replace(" ", " ,\n\t")]
    outcome = decontaminate(project, rows, [text(30, 9), " ".join(QUESTION)], ngram=n)
    assert pairs(project) == [("web.jsonl", row, "quiz.jsonl", 1) for row in (1, 2)]
    assert (outcome.stats["dropped"], outcome.stats["hits"]) == ({"contaminated": 2}, {"quiz": 2})


def test_no_ngram_spans_two_rows_or_two_turns(project):
    head, tail = " ".join(QUESTION[:12]), " ".join(QUESTION[12:24])
    decontaminate(project, [chat(f"so {head}", tail), chat("Hi", head), chat(tail, "ok")], [" ".join(QUESTION)])
    assert matches(project) == {}


def test_a_short_prompt_matches_only_an_equal_one_and_a_short_answer_never(project):
    rows = [
        chat("what is  2 + 3", "Five."),
        chat("Hello", "Hi", "WHAT IS 2+3?", "5"),
        chat("What is 2*3?", "It is five"),
        chat("Tell me: what is 2+3?", "It is five"),
        chat("It is five", "What is 2+3?"),
        chat("Why?", "Because"),
    ]
    decontaminate(project, rows, [chat("What is 2+3?", "It is five", "Why?", "Because")])
    assert matches(project) == {0: 0, 1: 0}


def test_a_short_document_matches_only_an_equal_one(project):
    rows = ["to be, or NOT to be", f"To be or not to be {text(20, 1)}", "To be", "?!", "..."]
    decontaminate(project, rows, ["To be or not to be", "..."])
    assert matches(project) == {0: 0, 4: 1}


def test_every_kind_of_turn_is_searched_on_both_sides(project):
    said = [text(13, seed) for seed in range(4)]
    call = {"function": {"name": "search", "arguments": {"query": [said[3].replace(" ", "\n")]}}}
    reply = {"role": "assistant", "content": said[1], "reasoning_content": said[2], "tool_calls": [call]}
    talk = {"messages": [{"role": "system", "content": said[0]}, {"role": "user", "content": "Hi"}, reply]}
    decontaminate(project, [*said, text(13, 5)], [talk])
    assert matches(project) == dict.fromkeys(range(4), 0)
    for passage in said:
        decontaminate(project, [chat("Hi", "Ho"), talk], [passage])
        assert matches(project) == {1: 0}


@pytest.mark.parametrize(("script", "length"), [("chinese", 13), ("kana", 26), ("thai", 52)])
def test_characters_of_unspaced_scripts_count_as_parts_of_words(project, script, length):
    passage = unspaced(script, 200, 0)
    decontaminate(project, [f"a {passage[50 : 50 + size]} b" for size in (length - 1, length)], [passage])
    assert matches(project) == {1: 0}


def test_hits_are_counted_for_each_benchmark_and_the_closest_row_is_named(project):
    stock, own = text(15, 1), text(30, 2)
    project.recipe(
        web=source(project, "web", [f"{stock} {own}", stock, text(30, 3)]),
        quiz=source(project, "quiz", [stock], "test"),
        exam=source(project, "exam", [f"{stock} other", f"{stock} {own}"], "validation"),
        unseen=source(project, "unseen", [text(30, 4)]),
        empty=source(project, "empty", [""]),
        clean={"kind": "decontaminate", "sources": "web", "against": ["quiz", "empty", "exam", "unseen"]},
    )
    assert project.build()["clean"].stats["hits"] == {"quiz": 2, "empty": 0, "exam": 2, "unseen": 0}
    assert pairs(project) == [("web.jsonl", 0, "exam.jsonl", 1), ("web.jsonl", 1, "quiz.jsonl", 0)]
    shown = STAGE.preview(*project.engine().as_published("clean"))
    assert "| ` exam ` | 2 |" in shown["hits_by_benchmark"]
    assert f"| ` {' '.join(stock.split()[:13])} ` |" in shown["dropped_pairs"]


def test_rows_that_earlier_curation_dropped_are_neither_counted_nor_matched(project):
    first, second = text(200, 1), text(13, 2)
    project.recipe(
        web=source(project, "web", [first, first, second]),
        quiz=source(project, "quiz", [first, f"{first} {second}"]),
        web_once={"kind": "near_dedup", "sources": "web"},
        quiz_once={"kind": "near_dedup", "sources": "quiz"},
        clean={"kind": "decontaminate", "sources": "web_once", "against": "quiz_once"},
    )
    assert project.build()["clean"].stats["hits"] == {"quiz_once": 1}
    assert matches(project) == {0: 0}


def test_a_stock_phrase_is_pointed_out(project):
    system = text(20, 0)
    rows = [chat(text(5, seed), "ok", system=system) for seed in range(100)]
    assert decontaminate(project, rows, [chat("Hi", "Ho", system=system)]).stats["rows_kept"] == 0
    assert "quiz.jsonl row 0 of quiz alone matches 100 rows" in project.notes[-1]


def test_only_new_files_are_searched_until_a_benchmark_changes(project, monkeypatch):
    monkeypatch.setattr(overlap, "CHUNK_GRAMS", 1000)
    benchmark = [text(40, seed) for seed in range(0, 200, 2)]
    decontaminate(project, [text(60, seed) for seed in range(100)], benchmark)
    project.jsonl("more.jsonl", [text(13, 198)])
    project.edit("web", files=["web.jsonl", "more.jsonl"])
    warm = project.build()["clean"]
    assert (warm.work["bytes_hashed"], warm.stats["hits"]) == (len(text(13, 198)), {"quiz": 51})

    monkeypatch.setattr(workers, "INLINE_COST", 0)
    recipe = project.path.read_text()
    project.write("recipe.yaml", recipe.replace("workers: 1", "workers: 2\noutput: cold"))
    assert project.build()["clean"].sha256 == warm.sha256

    project.write("recipe.yaml", recipe)
    project.jsonl("quiz.jsonl", [text(40, 1)])
    project.build()
    assert pairs(project) == [("web.jsonl", 1, "quiz.jsonl", 0)]


ASKED, CHOICES = text(10, 5), ["red", "green", "blue", "grey"]


@pytest.mark.parametrize(
    "row",
    [
        {"question": ASKED, "choices": CHOICES, "answer": 2, "subject": "colours"},
        {"question": ASKED, "choices": {"text": CHOICES, "label": list("ABCD")}, "answerKey": "C"},
        {"question": ASKED, "answer": "C"} | dict(zip("ABCD", CHOICES, strict=True)),
        {"ctx": ASKED, "endings": CHOICES, "label": ""},
        {"goal": ASKED, "sol1": "red", "sol2": "blue", "label": 1},
        ASKED,
    ],
)
def test_a_question_of_eight_words_or_more_matches_wherever_it_stands_whole(project, row):
    pages = [f"{text(30, 1)} {quoted}? {text(30, 2)}" for quoted in (ASKED.rpartition(" ")[0], ASKED.upper())]
    decontaminate(project, pages, [row])
    assert matches(project) == {1: 0}
