"""What the report shows of the data: the way from files to tokens, rows to read, and bytes per token."""

import gzip
import json
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from corpus_assets.report import fitting, page
from corpus_assets.report.samples import marking, reading, refresh
from corpus_assets.report.samples.masking import masked
from corpus_assets.sources import ledger
from corpus_assets_tests.project import Project, documents
from corpus_assets_tests.report.pages import QUESTION, after, curated_project, entry, page_of, views
from corpus_assets_tests.sft.chats import A, U, call, chat


@pytest.fixture(scope="module")
def curated(tmp_path_factory):
    project = curated_project(Project(tmp_path_factory.mktemp("report")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "ROW_GROUP", 2)
        return project, after(project)


def examples(report, name, what):
    groups = entry(report, name).record.version.samples.groups
    return next(group.examples for group in groups if what in (group.reason, group.fate))


def text_of(excerpt):
    return "".join(text for text, _ in excerpt.spans)


def marked(excerpt):
    return [text for text, is_marked in excerpt.spans if is_marked]


def in_file(project, excerpt):
    _, name, _, row = excerpt.place.split()
    return json.loads((project.root / name).read_text().splitlines()[int(row)])["text"]


def test_training_tokens_are_counted_by_original_source(curated):
    project, report = curated
    tokens = Counter()
    for document in project.table("shards/train.documents.parquet"):
        tokens[document["source"]] += document["length"]
    [shards] = report.products
    assert (shards.source_tokens, shards.training_tokens) == (tokens, tokens.total())
    assert shards.training_tokens < shards.stats["tokens"]
    assert entry(report, "exam").role == "benchmark"


@pytest.mark.slow
def test_shards_of_the_first_release_are_counted_by_original_source_too(curated, tmp_path):
    project = Project(shutil.copytree(curated[0].root, tmp_path / "copy"))
    manifest = project.json("shards/asset.json")
    counted, manifest["stats"]["source_tokens"] = manifest["stats"]["source_tokens"], {"clean": 1}
    project.write("build/shards/asset.json", json.dumps(manifest))
    (project.output / ".versions/history.json").unlink()
    project.edit("pack", kind="document_pack", shards="shards", epochs=1)
    report = after(project)
    assert entry(report, "shards").source_tokens == entry(report, "pack").source_tokens == counted
    assert [each.name for each in report.products] == ["shards"]


def test_the_flow_leads_from_the_files_to_the_training_rows(curated):
    project, report = curated
    flow = report.flow_into(entry(report, "shards"))
    assert (flow.files, flow.rows_read) == (2, {"web": 71, "books": 42})
    assert [(step.asset, step.change) for step in flow.steps[:-1]] == [
        (name, -len(project.table(f"{name}/dropped.parquet"))) for name in ("web", "good", "unique", "clean")
    ]
    assert flow.steps[-1].what.startswith("held out")
    assert flow.steps[-1].rows == flow.training_rows == len(project.records("shards"))


@pytest.mark.slow
def test_the_flow_adds_up_where_rows_come_twice_or_are_repeated(project):
    project.jsonl("web.jsonl", [{"text": text, "n": n} for n, text in enumerate(documents(30))])
    project.recipe(
        web={"kind": "source", "files": "web.jsonl", "validation": 0.2},
        low={"kind": "filter", "sources": "web", "where": "n < 20"},
        bpe={"kind": "tokenizer", "train_on": "web", "vocab_size": 300},
        shards={"kind": "token_shards", "sources": ["low", "web"], "tokenizer": "bpe", "train_tokens": 30_000},
    )
    project.edit("shards", weights={"low": 1, "web": 1})
    report = after(project)
    flow = report.flow_into(entry(report, "shards"))
    assert [step.change for step in flow.steps[:3]] == [-10, 30, -20]
    assert flow.steps[3].what.startswith("repeated")
    assert flow.steps[-1].rows == len(project.records("shards")) > 30


def test_every_excerpt_is_of_the_row_that_it_names(curated):
    project, report = curated
    groups = [group for each in report.entries for group in each.record.version.samples.groups]
    shown = [side for group in groups for each in group.examples for side in (each.row, each.other) if side]
    plain = [side for side in shown if "Write to" not in text_of(side)]
    assert len(plain) > 20
    for excerpt in plain:
        assert text_of(excerpt).strip("…") in in_file(project, excerpt)
        assert text_of(excerpt) in page_of(project).text
        assert text_of(excerpt) or excerpt.note == "It has no text."


def test_dropped_and_kept_rows_come_from_every_source(curated):
    _, report = curated
    assert {(text_of(each.row), each.evidence) for each in examples(report, "good", "where")} >= {
        ("tiny", "value: 4"),
        ("wee", "value: 3"),
    }
    assert {each.row.place.partition(":")[0] for each in examples(report, "good", "kept")} == {"web", "books"}
    assert entry(report, "good").rule_for("where") == "score >= 10"


def test_near_duplicates_lead_with_the_pair_nearest_the_threshold(curated):
    project, report = curated

    def similarity(*texts):
        one, other = ({tuple(words[at : at + 5]) for at in range(len(words) - 4)} for words in map(str.split, texts))
        return len(one & other) / len(one | other)

    pairs = examples(report, "unique", "near_duplicate")
    alike = [similarity(in_file(project, each.row), in_file(project, each.other)) for each in pairs]
    assert [each.evidence[:15] for each in pairs] == [f"similarity {value:.2f}" for value in alike]
    assert alike[0] == min(alike) < max(alike)
    assert "of 4 compared, the nearest to the threshold of 0.7" in pairs[0].evidence
    for side in (pairs[0].row, pairs[0].other):
        assert len(marked(side)) == 2
        assert not {"other", "w3x50"} & set(" ".join(marked(side)).split())


def test_a_contaminated_row_is_shown_at_the_shared_passage(curated):
    [pair] = examples(curated[1], "clean", "contaminated")
    assert (marked(pair.row), marked(pair.other)) == ([QUESTION.upper()[:-1]], [QUESTION[:-1]])
    assert pair.other.place == "exam: raw/exam.jsonl row 0"


def test_a_rewritten_row_is_shown_before_and_after(curated):
    [pair] = examples(curated[1], "tidy", "rewritten")
    assert (marked(pair.row), marked(pair.other)) == (["‹hidden e-mail›", "cafÃ©"], ["email@example.com", "café"])


def test_a_later_rewriter_shows_its_own_changes_alone(project):
    project.jsonl("web.jsonl", ["The cafÃ© is open today.", "Menu\nThis line is long enough."])
    project.recipe(
        web={"kind": "source", "files": "web.jsonl"},
        mended={"kind": "rewrite", "sources": "web", "steps": "fix_unicode"},
        lines={"kind": "rewrite", "sources": "mended", "steps": "c4_lines"},
    )
    [pair] = examples(after(project), "lines", "rewritten")
    assert (marked(pair.row), marked(pair.other)) == (["Menu\n"], [])


def test_what_is_redacted_shows_nowhere_even_if_the_redaction_comes_later(project):
    key = "ghp_" + "a1" * 18
    texts = [
        "Write to ann@mail.org about it.",
        f"The key is {key}, on 93.184.216.34 today.",
        "Write to josÃ©@mail.org or to bo\x00b@mail.org now.",
        f"{'word ' * 438}ann@mail.org {'word ' * 99}",
        "Ask carl at mail dot org about it.",
    ]
    rows = [{"text": text, "by": f"{'x' * 88} ann@mail.org", "ann@mail.org": 1, "n": n} for n, text in enumerate(texts)]
    project.jsonl("web.jsonl", rows)
    project.jsonl("chat.jsonl", [chat(U("Hi"), A(f"Use\n{key}", tool_calls=[call(token=f"\n{key}")]))])
    project.write("own.py", "def spell(row):\n    return row['text'].replace(' at mail dot ', '@mail.')\n")
    early = {
        f"only{n}": {"kind": "filter", "sources": "web", "where": f'n <> {n} and "by" is not null'} for n in range(4)
    }
    sources = {name: {"kind": "source", "files": f"{name}.jsonl"} for name in ("web", "chat")}
    project.recipe(**sources, **early)
    after(project)
    assert "Write to ‹hidden e-mail› about it." in page_of(project).text
    project.edit("last", kind="filter", sources="web", where="n = 4")
    project.edit("tidy", kind="rewrite", sources="last", steps=["own.py:spell", "redact_pii"])
    report = after(project)
    assert text_of(examples(report, "tidy", "rewritten")[0].row) == "Ask ‹hidden› about it."
    for view in views(project, report):
        assert [secret for secret in ("ann@", "@mail", "ghp_", "93.184") if secret in view.text] == []


def test_rows_stay_text(project):
    text = "</blockquote><script>a()</script> <img src=x> `code` &amp; \x1b\u202e {{7*7}}"
    project.jsonl("web.jsonl", [text, f"{text}!"])
    project.write("own.py", "def keep(row):\n    return row['text'][-1] == '!' or '<img src=y>|[a](b)'\n")
    project.recipe(
        web={"kind": "source", "files": "web.jsonl"},
        mine={"kind": "filter", "sources": "web", "function": "own.py:keep"},
    )
    html, markdown = views(project, after(project))
    assert text.replace("\x1b\u202e", r"\x1b\u202e") in html.text
    for view in (html, markdown):
        assert "<img src=y>|[a](b)" in view.text
        assert not view.tags & {"script", "img"}
        assert all(address.startswith("#") for address in view.addresses)


@pytest.mark.slow
def test_a_row_deep_in_a_file_is_named_but_not_read(project, monkeypatch):
    lines = [json.dumps({"text": f"row {n}", "n": n}) for n in range(500)]
    project.write("web.jsonl.gz", gzip.compress("\n".join(lines).encode()))
    project.recipe(
        web={"kind": "source", "files": "web.jsonl.gz"},
        early={"kind": "filter", "sources": "web", "where": "n <> 2"},
        late={"kind": "filter", "sources": "web", "where": "n <> 498"},
    )
    monkeypatch.setattr(reading, "SECONDS_PER_ROW", refresh.READING_SECONDS / 400)
    report = after(project)
    assert text_of(examples(report, "early", "where")[0].row) == "row 2"
    late = examples(report, "late", "where")[0].row
    assert (late.place, late.spans) == ("web: web.jsonl.gz row 498", [])
    assert "too far into its file" in late.note


@pytest.mark.slow
def test_rows_of_a_file_that_has_changed_are_not_shown_until_it_is_back(project):
    path = project.jsonl("web.jsonl", ["first"])
    project.recipe(web={"kind": "source", "files": "web.jsonl"})
    project.build()
    project.jsonl("web.jsonl", ["other"])
    assert examples(after(project, "verify"), "web", "kept")[0].row.spans == []
    project.jsonl(path.name, ["first"])
    assert text_of(examples(after(project, "verify"), "web", "kept")[0].row) == "first"


def test_tokenizers_are_compared_on_each_source_before_any_shards(project):
    texts = {"web": documents(20), "numbers": [f"{n} 1234567890" * 5 for n in range(20)]}
    sources = {name: {"kind": "source", "files": project.jsonl(f"{name}.jsonl", texts[name]).name} for name in texts}
    project.recipe(
        **{name: source | {"validation": 0, "test": 0} for name, source in sources.items()},
        small={"kind": "tokenizer", "train_on": "numbers", "vocab_size": 270},
    )
    after(project)
    project.edit("large", kind="tokenizer", train_on="web", vocab_size=500)
    report = after(project)
    for name in ("small", "large"):
        tokenizer = Tokenizer.from_file(str(project.output / name / "tokenizer.json"))
        for source, own in texts.items():
            rate = len("".join(own).encode()) / sum(len(tokenizer.encode(text).ids) for text in own)
            assert report.token_rates[source][name].bytes / report.token_rates[source][name].tokens == rate
            assert all(f"{rate:.2f}" in view.text for view in views(project, report))


def test_rows_are_left_out_evenly_where_there_is_no_room(curated, monkeypatch):
    project, report = curated
    shown = fitting.fitted(report.entries, 9000)
    assert shown["unique"].is_cut
    assert all(shown[name].groups for name in ("web", "books", "good", "tidy"))
    path = project.output / "report.html"
    monkeypatch.setattr(page, "MOST_BYTES", most := path.stat().st_size - 3000)
    after(project)
    assert most - 10_000 < path.stat().st_size <= most
    monkeypatch.undo()
    after(project)


WORDS = st.lists(st.sampled_from(["a", "B", "b", " ", " ", "\n", ".", "字", "‹", "_"]), max_size=30).map("".join)


@given(WORDS, WORDS)
def test_marking_changes_no_text(one, other):
    changes = marking.with_changes_marked(one, other)
    for sides in (marking.with_shared_marked(one, other, [3]), changes):
        assert ["".join(text for text, _ in side) for side in sides] == [one, other]
    assert len({"".join(text for text, is_marked in side if not is_marked) for side in changes}) == 1


@given(st.integers(0, 400))
def test_a_cut_leaves_no_part_of_an_address(lead):
    assert "ann" not in masked(f"{'.,' * lead} annabel@mail.example.org and so on{' .' * 300}", 300)


@pytest.mark.slow
def test_a_hundred_assets_full_of_markup_stay_under_two_megabytes(project):
    entries = {}
    for number in range(25):
        texts = [f"{n} " + " ".join(f'&"<{n}x{k}>' for k in range(300)) for n in range(30)]
        project.jsonl(f"{number}.jsonl", [*texts, *(f"{text} end" for text in texts), *documents(60)])
        off = {
            "min_stop_words": None,
            "min_alphabetic_words": None,
            "min_sentences": None,
            "min_punctuated_lines": None,
        }
        entries |= {
            f"web{number}": {"kind": "source", "files": f"{number}.jsonl"},
            f"unique{number}": {"kind": "near_dedup", "sources": f"web{number}"},
            f"good{number}": {"kind": "filter", "sources": f"web{number}", "quality": "fineweb", "thresholds": off},
            f"shards{number}": {"kind": "token_shards", "sources": f"unique{number}", "tokenizer": "bpe"},
        }
    project.recipe(**entries, bpe={"kind": "tokenizer", "train_on": "web0", "vocab_size": 300})
    assert after(project).having("failed", "blocked") == []
    assert 1_000_000 < (project.output / "report.html").stat().st_size < 2_000_000
