import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.core.arrays import strings
from corpus_assets.core.errors import RecipeError
from corpus_assets.curation.filter.plain_rules import signals_of
from corpus_assets.curation.filter.tuned_rules import quality_signals
from corpus_assets.report.page import write_report
from corpus_assets_tests.banks.samples import save_model
from corpus_assets_tests.curation.prose import GERMAN, curate, kept_rows, page, reasons
from corpus_assets_tests.project import documents
from corpus_assets_tests.sft.chats import A, U, chat
from corpus_assets_tests.sources.files import WRITERS

PIECES = [
    *" \n\n\t\r\xa0\u2028.,'’_@/#…•-{!?。aA1²é東🦊\0\U0001e030",
    *("\n\n", "...", "the ", "and ", "a b c ", "a b c d e f ", "Lorem Ipsum", "JavaScript", "use cookies", "x" * 999),
]


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=60).map("".join) | st.text(min_size=1), max_size=3)
)
def test_the_tuned_rules_equal_the_plain_ones(texts):
    tuned = quality_signals(strings(texts))
    for number, text in enumerate(texts):
        assert {name: values[number].as_py() for name, values in tuned.items()} == pytest.approx(signals_of(text))


POOR = {
    "min_words": page(1, 2),
    "max_duplicate_lines": "\n".join([page(2, 1)] * 5 + [page(3)]),
    "max_hashes_per_word": page(4).replace("The ", "###### "),
    "max_bullet_lines": "- " + page(5).replace("\n", "\n- "),
    "max_lorem_ipsum": page(6) + " Lorem ipsum dolor sit amet.",
    "max_curly_brackets": page(7) + "\nif (so) { run }",
    "min_punctuated_lines": page(8).replace(".\n", "\n").removesuffix("."),
}


def test_each_dropped_row_names_its_rule_and_its_value(project):
    curate(project, [page(0), *POOR.values()], "filter", quality="fineweb")
    found = reasons(project)
    assert [reason for reason, _ in found.values()] == list(POOR)
    assert found[1] == ("min_words", "36")
    assert [row["kept"] for row in project.table("out/signals.parquet")] == [True] + [False] * len(POOR)
    project.edit("out", quality="c4")
    assert kept_rows(project) == [0, 2, 3, 4, 7]


def test_a_new_threshold_reads_no_text_and_a_new_file_is_the_only_one_scored(project):
    rows = [{"text": page(n, n), "meta": {"score": n / 10}} for n in range(1, 9)]
    curate(project, rows, "filter", quality="gopher", language="en", where="meta.score < 0.75")
    assert kept_rows(project) == [2, 3, 4, 5, 6]
    project.edit("out", thresholds={"min_words": 80, "min_stop_words": None}, where="meta.score < 0.65 and words > 0")
    assert project.build()["out"].work["bytes_scored"] == 0
    assert reasons(project)[6] == ("where", "0.7, 126")
    assert kept_rows(project) == [4, 5]
    project.jsonl("raw/x.jsonl", [page(9)])
    assert project.build()["out"].work["bytes_scored"] == 3 * len(page(9))


def test_the_report_shows_the_rows_either_side_and_no_address(project):
    rows = [{"text": f"<b>{n}</b> ann@mail.org {page(n)}", "score": n} for n in range(9)]
    curate(project, rows, "filter", where="score >= 4").build()
    [signal] = project.json("out/distributions.json")
    assert [(row["value"], row["kept"]) for row in signal["neighbours"]] == [
        (2, False),
        (3, False),
        (4, True),
        (5, True),
    ]
    with project.engine() as engine:
        write_report(engine)
    assert "&lt;b&gt;3&lt;/b&gt; email@example.com" in (project.output / "report.html").read_text()


@pytest.mark.parametrize("name", ["lines.jsonl", "commas.csv", "groups.parquet"])
def test_where_reads_a_rows_own_columns_in_any_format(project, name):
    curate(project, ["a row without them"], "filter", where="Score > 0.5 and tag in ('a', 'b') and text <> 'x'")
    rows = [
        {"text": text, "score": score, "tag": tag}
        for text, score, tag in zip("pqrsx", (1, 0, None, 0.7, 1), "abacb", strict=True)
    ]
    (project.root / "raw/web.jsonl").unlink()
    project.write(f"raw/{name}", WRITERS[name](rows))
    assert kept_rows(project) == [0]
    project.jsonl("raw/z.jsonl", ["a row without them"])
    assert project.build()["out"].stats["dropped"] == {"where": 5}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"where": "scroe > 1"}, "The likely fix is 'score'"),
        ({"where": "meta.nothing > 1"}, "nothing"),
        ({"where": "score"}, "not true or false"),
        ({"where": "score >"}, "is not one SQL expression"),
        ({"where": "true); select (1"}, "is not one SQL expression"),
        ({"where": "exists (from read_text('recipe.yaml'))"}, "with no query inside"),
        ({"where": "random() < 0.5"}, "each build other rows"),
        ({"where": "score > 9"}, "keeps no row: 2 rows read, 2 dropped as where"),
        ({"blocked_domains": "recipe.yaml"}, "no row has one in 'url'"),
        (
            {"function": "rules.py:raises"},
            "raw/web.jsonl row 1: rules.py:raises raised ZeroDivisionError: division by zero, in rules.py line 2",
        ),
        ({"function": "rules.py:counts"}, "row 0: rules.py:counts returned int"),
        ({"function": "rules.py:absent"}, "has no function absent"),
        ({"function": "rules.py:counts", "batched": True}, "returned int. Return an array"),
    ],
)
def test_a_mistake_gives_one_message_and_publishes_nothing(project, fields, message):
    project.write("rules.py", "def raises(row):\n    return 1 / row['score'] > 0\ndef counts(row):\n    return 1\n")
    rows = [{"text": f"row {n}", "score": n, "meta": {"a": 1}} for n in (1, 0)]
    assert message in curate(project, rows, "filter", **fields).error()
    assert not (project.output / "out").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"language": ["english"]}, "the likely fix is `en`"),
        ({"language": ["xx"]}, "'xx' is no ISO 639 code"),
        ({"quality": "gopher", "thresholds": {"min_word": 3}}, "the likely fix is `min_words`"),
        ({}, "a filter needs one of"),
    ],
)
def test_a_mistake_in_the_recipe_is_found_before_any_work(project, fields, message):
    with pytest.raises(RecipeError, match=message):
        curate(project, ["a"], "filter", **fields).build()


def test_a_missing_library_is_named_with_its_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "pip install '.[filters]'" in curate(project, ["a"], "filter", quality="c4").error()


def test_the_prose_rules_empty_no_source_of_another_language_or_of_code(project):
    curate(project, [page(n) for n in range(30)], "filter", quality="fineweb")
    project.jsonl("other.jsonl", [f"{GERMAN} {n}\x01" for n in range(30)])
    project.jsonl("chat.jsonl", [chat(U("Where is the station?"), A("It is behind the library."))])
    for name in ("other", "chat"):
        project.edit(name, kind="source", files=f"{name}.jsonl")
    project.edit("out", sources=["web", "other", "chat"])
    assert "keeps 0 of 30 rows of other" in project.error()
    project.edit("out", language=["eng", "de"])
    assert len(kept_rows(project)) == 61
    project.edit("out", language=["en"])
    assert set(reasons(project).values()) == {("language", "de")}
    assert "0 of 30 rows of other" in project.failed_checks("out")["sources_keep_rows"]


def test_a_blocked_domain_takes_its_subdomains_and_no_others(project):
    urls = [
        "https://WWW.spam.com:80/a",
        "spam.com/b",
        "https://notspam.com",
        "http://ok.org/spam.com",
        "http://bücher.de",
        None,
    ]
    project.write("blocked.txt", "\ufeff# list\r\n0.0.0.0 spam.com\r\n\r\nxn--bcher-kva.de\r\n")
    rows = [{"text": f"row {n}", "metadata": {"url": url}} for n, url in enumerate(urls)]
    assert kept_rows(curate(project, rows, "filter", blocked_domains="blocked.txt")) == [2, 3, 5]


def test_a_function_with_params_and_a_module_of_its_own(project):
    project.write("limits.py", "EXTRA = 0\n")
    project.write(
        "rules.py",
        "import limits\nimport pyarrow.compute as pc\n"
        "def keep(row, least):\n    return row['n'] >= least + limits.EXTRA or row['n'] > 0 and 'small'\n"
        "def many(rows, least):\n    return pc.greater(rows['n'], least)\n",
    )
    curate(
        project,
        [{"text": f"row {n}", "n": n} for n in range(4)],
        "filter",
        function="rules.py:keep",
        params={"least": 2},
    )
    assert reasons(project) == {0: ("function", None), 1: ("small", None)}
    project.write("limits.py", "EXTRA = 1\n")
    assert kept_rows(project) == [3]
    project.edit("out", function="rules.py:many", batched=True, params={"least": 0})
    assert kept_rows(project) == [1, 2, 3]


def test_a_sequence_classifier_from_the_hub_scores_as_transformers_does(project):
    from transformers import pipeline

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A wonderful, moving film.", "Dull and far too long.", "I loved it."]
    curate(project, texts, "filter", classifier=name, where="classifier_score > 0.5")
    assert kept_rows(project) == [0, 2]
    theirs = pipeline("text-classification", name, device="cpu")(texts, top_k=None)
    ours = [row["classifier"] for row in project.table("out/signals.parquet")]
    assert ours == [pytest.approx({each["label"]: each["score"] for each in row}, abs=1e-4) for row in theirs]
    assert (
        project.json("out/asset.json")["stats"]["commits"]["classifier"]
        in (project.root / "recipe.lock/lock.json").read_text()
    )
    project.edit("out", where="classifier_label = 'NEGATIVE'")
    assert (project.build()["out"].work["bytes_scored"], kept_rows(project)) == (0, [1])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_regressor_gives_its_output_and_a_model_without_a_head_is_refused(project, device):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    folder, texts = save_model(project.root / "model"), documents(20, words=4)
    assert "would be random" in curate(project, texts, "filter", classifier="model", device=device).error()
    model = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1, initializer_range=1.0).eval()
    model.save_pretrained(folder)
    project.build()
    theirs = [model(**AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")).logits.item() for text in texts]
    assert np.allclose([row["classifier_score"] for row in project.table("out/signals.parquet")], theirs, atol=1e-4)


def test_a_fasttext_model_tells_languages_and_classifies(project):
    import fasttext

    lines = f"__label__eng_Latn {page(0, 1)}\n__label__deu_Latn {GERMAN}\n" * 200
    model = fasttext.train_supervised(str(project.write("train.txt", lines)), dim=4, lr=1, thread=12, verbose=0)
    model.save_model(str(project.root / "model.bin"))
    curate(project, [page(0, 1), GERMAN], "filter", language="de", language_model="model.bin")
    assert kept_rows(project) == [1]
    project.edit("out", language="fr")
    assert "knows no language 'fr'" in project.error()
    curate(project, [page(0, 1), GERMAN], "filter", classifier="model.bin", where="classifier.eng_Latn > 0.5")
    assert kept_rows(project) == [0]


def test_a_limit_of_zero_has_rows_on_both_of_its_sides(project):
    curate(project, [{"text": page(n), "flaws": n // 3} for n in range(9)], "filter", where="flaws <= 0").build()
    [signal] = project.json("out/distributions.json")
    assert [(row["value"], row["kept"]) for row in signal["neighbours"]] == [(0, True)] * 2 + [(1, False)] * 2
