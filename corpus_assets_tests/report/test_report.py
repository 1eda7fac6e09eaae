import json
import re
import signal
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

from corpus_assets.report import details, drawing
from corpus_assets.report.page import write_report
from corpus_assets.report.summary import as_markdown, checks_as_markdown
from corpus_assets_tests.project import documents, shard_project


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


def test_it_shows_every_check_hash_and_count(project):
    shard_project(project).jsonl("raw/zeta.jsonl", ["", *documents(7)])
    report = after(project)
    assert statuses(report) == ["passed"] * 3
    for page in views(project, report):
        for name in ("web", "bpe", "shards"):
            manifest = project.json(f"{name}/asset.json")
            assert manifest["sha256"] in page.text
            assert all(check in page.text for check in manifest["checks"])
        lengths = sorted(map(len, project.records("shards")))
        assert f"median {lengths[len(lengths) // 2]}, longest {lengths[-1]}" in page.text
        assert f"{manifest['stats']['source_tokens']['web']:,}" in page.text
        assert "1 empty" in page.text
        assert "7 duplicate" in page.text
        assert all(address.startswith("#") for address in page.addresses)
    assert report.entries[2].details.dropped == project.table("shards/dropped.parquet")[:3]


def test_it_says_what_the_last_build_changed(project):
    before = after(shard_project(project)).entries[2].sha256
    project.jsonl("raw/more.jsonl", documents(25, seed=1))
    assert statuses(after(project, "build", "web")) == ["passed", "passed", "stale"]
    after(project)
    report = after(project, "verify")
    [shards] = report.rebuilt
    assert shards.why == "input web changed"
    assert re.fullmatch(rf"{before[:12]} → {shards.sha256[:12]}, \+[\d,]+ tokens, \+25 rows", shards.change)
    assert after(project).rebuilt == []


def test_a_failed_build_leads_until_it_is_mended(project):
    after(shard_project(project))
    bad = project.write("raw/bad.jsonl", '{"text": "fine"}\n{broken\n')
    for report in (after(project), after(project, "verify")):
        assert statuses(report) == ["failed", "blocked", "blocked"]
        for page in views(project, report):
            lead = page.text[: page.text.index("Assets")]
            for text in ("raw/bad.jsonl line 2", "max_bad_rows: 1", "The last good version is still published."):
                assert text in lead
    bad.unlink()
    assert statuses(after(project)) == ["passed"] * 3


def test_damage_leads_until_the_asset_is_rebuilt(project):
    shard_project(project).build()
    (project.output / "shards/train.documents.parquet").write_bytes(b"PAR1")
    (project.output / ".history.json").write_text("{cut")
    after(project, "verify")
    report = after(project, "build", "web")
    assert report.verdict == "shards failed"
    assert "Do not train on it" in report.entries[2].consequence
    shards = after(project).entries[2]
    assert (shards.status, shards.change) == ("passed", "the same bytes as before")
    assert shards.details.lengths.total == len(project.records("shards"))


def test_users_text_stays_text(project):
    name = "<img src=x onerror=a()>`|[b](c)\x1b\u202e{{7*7}}.jsonl"
    shard_project(project).jsonl(f"raw/{name}", [""] * 100)
    after(project)
    project.write(f"raw/2{name}", "<script>\n")
    for page in views(project, after(project)):
        assert not page.tags & {"img", "script"}
        assert all(address.startswith("#") for address in page.addresses)
        assert r"2<img src=x onerror=a()>`|[b](c)\x1b\u202e{{7*7}}.jsonl line 1" in page.text
        assert not set(page.text) & {"\x1b", "\u202e"}


def test_an_unchanged_asset_is_not_read_again(project, monkeypatch):
    first = after(shard_project(project))
    monkeypatch.delattr(pq, "ParquetFile")
    with project.engine() as engine:
        assert [entry.details for entry in write_report(engine).entries] == [entry.details for entry in first.entries]


def test_a_large_index_is_sampled_and_bars_hold_what_their_titles_say(project):
    shard_project(project).build()
    asset = project.engine().store.published("shards")
    lengths = np.random.default_rng(0).integers(1, 5000, 4000)
    for group_size, counted in ((100, 400), (1000, 4000)):
        pq.write_table(pa.table({"length": lengths}), asset.folder / "train.documents.parquet", group_size)
        found = details.details_of(asset).lengths
        assert (found.counted, found.total, sum(found.counts)) == (counted, 4000, counted)
    for bar in drawing.bars(found):
        if bar.title:
            low, high, count = map(int, re.findall(r"\d+", bar.title.replace(",", "")))
            assert np.count_nonzero((low <= lengths) & (lengths <= high)) == count


def test_a_verification_that_judged_nothing_clears_no_failure(project, monkeypatch):
    shard_project(project).build()
    project.edit("absent", kind="source", files="nowhere")
    (project.output / "shards/train-00000.bin").unlink()
    after(project, "build", "absent")
    after(project, "verify")
    monkeypatch.setattr("corpus_assets.core.engine.run_check", lambda *_: signal.default_int_handler(0, None))
    with project.engine() as engine:
        with pytest.raises(KeyboardInterrupt):
            engine.verify("shards")
        failures = {entry.name: entry.failure for entry in write_report(engine).having("failed")}
    assert "`files: nowhere`" in failures["absent"]
    assert "train-00000.bin is missing" in failures["shards"]


def test_a_new_seed_or_release_makes_what_it_affects_stale(project):
    after(shard_project(project))
    recipe = project.path.read_text()
    project.write("recipe.yaml", f"{recipe}seed: 1\n")
    assert statuses(after(project, "verify"))[::2] == ["passed", "stale"]
    project.write("recipe.yaml", recipe)
    manifest = project.json("shards/asset.json")
    manifest["fingerprint"]["version"] -= 1
    project.write("build/shards/asset.json", json.dumps(manifest))
    assert statuses(after(project, "verify")) == ["passed", "passed", "stale"]


def test_verifying_an_unbuilt_entry_is_not_a_build(project):
    after(shard_project(project))
    project.edit("later", kind="source", files="raw")
    assert after(project, "verify").news == "Built for the first time: web, bpe, shards."
