"""Writes a report as a run does, and reads it as a person would."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt

from corpus_assets.report.page import write_report
from corpus_assets.report.summary import as_markdown, checks_as_markdown
from corpus_assets_tests.project import documents


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def after(project, action="build", *names):
    """The report on a run that goes on past failures, as Dagster's does."""
    with project.engine() as engine:
        for name in names or engine.recipe.assets:
            if action == "verify":
                engine.verify(name)
            elif all(
                key in engine.outcomes and not engine.outcomes[key].error for key in engine.recipe.assets[name].inputs
            ):
                engine.build(name)
        return write_report(engine)


def views(project, report):
    markdown = MarkdownIt("commonmark").enable("table").render(f"{as_markdown(report)}\n\n{checks_as_markdown(report)}")
    return [Page((project.output / "report.html").read_text()), Page(markdown)]


def statuses(report):
    return [entry.status for entry in report.entries]


def entry(report, name):
    return next(each for each in report.entries if each.name == name)


def page_of(project):
    return Page((project.output / "report.html").read_text())


QUESTION = "Which planet of the solar system has the longest day, and how many hours does that day last in all?"


def curated_project(project, web="web"):
    """Two sources with repeats, a page that quotes a benchmark and an address, through every kind of curation."""
    pages, books = documents(60, 0, 60), documents(40, 1, 60)
    long = [f"{n} " + " ".join(f"w{n}x{k}" for k in range(100)) for n in range(4)]
    near = [text.replace(f"w{n}x50 ", "other " * (1 + 4 * n)) for n, text in enumerate(long)]
    quoting = f"{'A preamble that is long enough to be cut. ' * 40}They asked: {QUESTION.upper()} Nobody knew."
    rows = [*pages, *long, *near[:3], quoting, "Write to ann@mail.org or to the cafÃ© today.", "tiny", ""]
    project.jsonl("raw/web.jsonl", [{"text": text, "score": len(text)} for text in rows])
    project.jsonl("raw/books.jsonl", [{"text": text, "score": len(text)} for text in [*books, near[3], "wee"]])
    project.jsonl("raw/exam.jsonl", [QUESTION])
    project.recipe(
        **{web: {"kind": "source", "files": "raw/web.jsonl", "validation": 0, "test": 0}},
        books={"kind": "source", "files": "raw/books.jsonl", "validation": 0.2, "test": 0.1},
        exam={"kind": "source", "files": "raw/exam.jsonl", "split": "test"},
        good={"kind": "filter", "sources": [web, "books"], "where": "score >= 10"},
        tidy={"kind": "rewrite", "sources": "good", "steps": ["fix_unicode", "redact_pii"]},
        unique={"kind": "near_dedup", "sources": "tidy", "threshold": 0.7},
        clean={"kind": "decontaminate", "sources": "unique", "against": "exam"},
        bpe={"kind": "tokenizer", "train_on": "clean", "vocab_size": 400},
        shards={"kind": "token_shards", "sources": "clean", "tokenizer": "bpe", "context": 64},
    )
    return project
