"""What the report says of the assets' state."""

import json
import re
import shutil
import signal
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from corpus_assets.cli.app import app
from corpus_assets.core import checks
from corpus_assets.core.digests import stamp
from corpus_assets.core.markdown import as_html
from corpus_assets.report import details, drawing, model
from corpus_assets.report.page import write_report
from corpus_assets_tests.project import documents, shard_project
from corpus_assets_tests.report.pages import after, entry, page_of, statuses, views


def test_it_shows_every_check_hash_and_count(project):
    shard_project(project, 60).jsonl("raw/zeta.jsonl", ["", *documents(7)])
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
        assert f"{sum(lengths):,} training tokens" in page.text
        assert "7 duplicate" in page.text
        assert all(address.startswith("#") for address in page.addresses)
        assert "Safe to train on" in page.text


def test_it_says_what_changed_until_something_else_does(project):
    before = after(shard_project(project, 60)).entries[2].training_tokens
    project.jsonl("raw/more.jsonl", [*documents(25, seed=1), documents(1)[0]])
    assert statuses(after(project, "build", "web")) == ["passed", "passed", "stale"]
    after(project)
    for report in (after(project, "verify"), after(project)):
        [shards] = report.rebuilt
        assert shards.why == "input web changed"
        gain = sum(map(len, project.records("shards"))) - before
        assert shards.change == f"+{gain:,} training tokens, +25 rows, +1 dropped as duplicate"
    project.path.write_text(project.path.read_text().partition("  shards:")[0])
    for report in (after(project), after(project)):
        assert (report.rebuilt, report.removed) == ([], ["shards"])
        assert "Removed from the recipe: shards." in page_of(project).text
    project.jsonl("raw/more.jsonl", documents(3, seed=2))
    assert after(project).removed == []


def test_a_second_report_of_one_run_tells_the_same_change(project):
    after(shard_project(project, 60))
    project.jsonl("raw/more.jsonl", documents(5, seed=1))
    with project.engine() as engine:
        engine.build("web")
        assert [write_report(engine).rebuilt[0].change for _ in range(2)] == ["+5 rows"] * 2


def test_it_gives_the_reasons_that_status_gives(project):
    after(shard_project(project, 60))
    project.jsonl("raw/web.jsonl", documents(61))
    project.edit("shards", context=32)
    report, status = after(project, "verify"), project.status()
    assert statuses(report) == ["stale", "passed", "stale"]
    assert report.headline == "Build before you train"
    assert [each.standing.reasons for each in report.entries] == [each.reasons for each in status.values()]
    assert "Out of date: changed: raw/web.jsonl." in page_of(project).text
    (project.root / "raw/web.jsonl").unlink()
    assert entry(after(project, "verify"), "web").failure == project.status()["web"].error


def test_a_large_file_is_not_read_for_the_report_and_not_vouched_for(project, monkeypatch):
    after(shard_project(project, 60))
    project.edit("other", kind="source", files=project.jsonl("other.jsonl", documents(3)).name)
    (project.root / "raw/web.jsonl").touch()
    assert set(statuses(after(project, "build", "other"))) == {"passed"}
    monkeypatch.setattr(model, "HASHED_BYTES", 5000)
    web = entry(after(project, "build", "other"), "web")
    assert (web.status, web.standing.reasons) == ("stale", ["touched, and too large to compare here: web.jsonl"])
    (project.output / "shards/train-00000.bin").touch()
    project.edit("shards", model_config="nowhere.json")
    shards = entry(after(project), "shards")
    assert shards.status == "failed"
    assert "last good" not in shards.consequence
    assert "too large to compare here: train-00000.bin" in shards.consequence


def test_a_failed_build_leads_until_it_is_mended(project):
    after(shard_project(project, 60))
    bad = project.write("raw/bad.jsonl", '{"text": "fine"}\n{broken\n')
    for report in (after(project), after(project, "verify")):
        assert statuses(report) == ["failed", "blocked", "blocked"]
        for page in views(project, report):
            lead = page.text[: page.text.index("Assets")]
            assert "Waits for web, which failed. Its own published files are whole." in page.text
            assert re.search(r"\d/\d earlier", page.text)
            for text in ("raw/bad.jsonl line 2", "max_bad_rows: 1", "The last good version is still published."):
                assert text in lead
    bad.unlink()
    assert statuses(after(project)) == ["passed"] * 3


def test_a_truncated_version_is_not_called_good(project):
    after(shard_project(project, 60))
    (project.output / "shards/train-00000.bin").write_bytes(b"")
    project.edit("shards", model_config="nowhere.json")
    shards = entry(after(project), "shards")
    assert "nowhere.json" in shards.failure
    assert "train-00000.bin has 0 bytes" in shards.failure
    assert "Do not train on it" in shards.consequence
    assert "last good version" not in page_of(project).text


def test_intact_assets_wait_for_a_damaged_input(project):
    shard_project(project, 60).edit("pack", kind="document_pack", shards="shards", epochs=1)
    after(project)
    (project.output / "web/rows.parquet").write_bytes(b"PAR1")
    verified = project.verify("shards")
    assert (verified.status, verified.error, verified.reasons) == ("blocked", None, ["web is damaged"])
    assert project.verify("web").status == "failed"
    for report in (after(project, "verify"), after(project, "verify", "shards")):
        assert statuses(report) == ["failed", "blocked", "blocked", "blocked"]
        assert report.answer == "Do not train on web. Waiting for it: bpe, shards, pack."
        assert report.warnings == []
    with project.engine() as engine:
        assert engine.build("shards").error == "The input web is damaged. Build that first."
        assert write_report(engine).verdict == "web failed"
    report = after(project)
    assert (statuses(report), report.tally) == (
        ["passed"] * 4,
        f"{len(report.checks)} of {len(report.checks)} checks passed",
    )


def test_an_assets_own_fault_is_found_once_its_input_is_mended(project):
    shard_project(project, 60).build()
    (project.output / "web/rows.parquet").write_bytes(b"PAR1")
    stray = project.write("build/shards/train-00001.bin", b"\0\0")
    assert project.verify("shards").status == "blocked"
    assert stray.name in project.error()


def test_verifying_a_deleted_asset_fails(project):
    after(shard_project(project, 60))
    shutil.rmtree(project.output / "shards")
    assert "built before, and is gone" in entry(after(project, "build", "web"), "shards").consequence
    report = after(project, "verify")
    assert report.verdict == "shards failed"
    assert "its folder or its asset.json is gone" in page_of(project).text
    assert statuses(after(project)) == ["passed"] * 3


def test_a_stopped_verify_command_shows_with_what_it_had_found(project, monkeypatch):
    after(shard_project(project, 60))
    run_check = checks.run_check

    def stopping(check, job, asset):
        if asset.name == "shards" and check != checks.files_match_manifest:
            raise KeyboardInterrupt
        return run_check(check, job, asset)

    monkeypatch.setattr(checks, "run_check", stopping)
    monkeypatch.setattr("corpus_assets.cli.runs.Terminal", lambda: nullcontext(project))
    assert CliRunner().invoke(app, ["verify", str(project.path)]).exit_code == 130
    assert '<header class="failed">\n<h1>The verification was stopped' in (project.output / "report.html").read_text()
    # A failing disk changes bytes and no timestamp, so only the verification can know of it.
    path = project.output / "shards/train-00000.bin"
    with project.engine() as engine:
        path.write_bytes(bytes(path.stat().st_size))
        engine.digests.remember(stamp(path), project.json("shards/asset.json")["files"][path.name]["sha256"])
        engine.digests.save()
    CliRunner().invoke(app, ["verify", str(project.path)])
    assert "Do not train on shards. Not everything was checked." in page_of(project).text


@pytest.mark.parametrize("mistake", ["  more: {kind: <b>sauce}\n", "  more: {kind: [\n"])
def test_a_recipe_error_takes_the_place_of_the_verdict(project, mistake):
    shard_project(project, 60).path.write_text(f"output: 'else where'  # a comment\n{project.path.read_text()}")
    project.output, recipe = project.root / "else where", project.path.read_text()
    after(project, "build", "web")
    project.path.write_text(recipe + mistake)
    before = page_of(project).text
    CliRunner().invoke(app, ["status", str(project.path)])
    CliRunner().invoke(app, ["build", str(project.write("another.yaml", recipe + mistake))])
    assert page_of(project).text == before
    for command in ("build", "verify"):
        message = str(CliRunner().invoke(app, [command, str(project.path)]).exception)
        assert page_of(project).text.count(message.replace("`", "")) == 1
        assert page_of(project).text.count("The recipe has an error") == 2  # also as its title
    project.path.write_text(recipe)
    after(project, "build", "web")
    assert "has an error" not in page_of(project).text


def test_messages_show_code_as_code():
    assert as_html("Set `a: <b>` (`c`). x`y`.txt") == "Set <code>a: &lt;b&gt;</code> (<code>c</code>). x`y`.txt"


def test_damage_leads_until_the_asset_is_rebuilt(project):
    shard_project(project, 60).build()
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
    shard_project(project, 60).jsonl(f"raw/{name}", [""] * 100)
    after(project)
    project.write(f"raw/2{name}", "<script>\n")
    for page in views(project, after(project)):
        assert not page.tags & {"img", "script"}
        assert all(address.startswith("#") for address in page.addresses)
        assert r"2<img src=x onerror=a()>`|[b](c)\x1b\u202e{{7*7}}.jsonl line 1" in page.text
        assert not set(page.text) & {"\x1b", "\u202e"}


def test_an_unchanged_asset_is_not_read_again(project, monkeypatch):
    first = after(shard_project(project, 60))
    monkeypatch.delattr(pq, "ParquetFile")
    with project.engine() as engine:
        assert [entry.details for entry in write_report(engine).entries] == [entry.details for entry in first.entries]


def test_a_large_index_is_sampled_and_the_ticks_stand_where_their_values_do(project):
    shard_project(project, 60).build()
    asset = project.engine().store.published("shards")
    lengths = np.random.default_rng(0).integers(1, 5000, 4000)
    for group_size, counted in ((100, 400), (1000, 4000)):
        pq.write_table(pa.table({"length": lengths}), asset.folder / "train.documents.parquet", group_size)
        found = details.details_of(asset, ["web"]).lengths
        assert (found.counted, found.total, sum(found.counts)) == (counted, 4000, counted)
    for place, value in drawing.ticks(found):
        assert sum(found.counts[: round(place * len(found.counts))]) == np.count_nonzero(lengths < value)


def test_a_verification_that_judged_nothing_clears_no_failure(project, monkeypatch):
    shard_project(project, 60).build()
    project.edit("absent", kind="source", files="nowhere")
    (project.output / "shards/train-00000.bin").unlink()
    after(project, "build", "absent")
    after(project, "verify")
    monkeypatch.setattr("corpus_assets.core.checks.run_check", lambda *_: signal.default_int_handler(0, None))
    with project.engine() as engine:
        with pytest.raises(KeyboardInterrupt):
            engine.verify("shards")
        report = write_report(engine)
    failures = {entry.name: entry.failure for entry in report.having("failed")}
    assert "Not everything was checked" in report.answer
    assert "`files: nowhere`" in failures["absent"]
    assert "train-00000.bin is missing" in failures["shards"]


def test_a_new_seed_or_release_makes_what_it_affects_stale(project):
    after(shard_project(project, 60))
    recipe = project.path.read_text()
    project.write("recipe.yaml", f"{recipe}seed: 1\n")
    assert statuses(after(project, "verify"))[::2] == ["passed", "stale"]
    project.write("recipe.yaml", recipe)
    manifest = project.json("shards/asset.json")
    manifest["fingerprint"]["version"] -= 1
    project.write("build/shards/asset.json", json.dumps(manifest))
    assert statuses(after(project, "verify")) == ["passed", "passed", "stale"]


def test_verifying_an_unbuilt_entry_is_not_a_build(project):
    after(shard_project(project, 60))
    project.edit("later", kind="source", files="raw")
    assert after(project, "verify").news == "Built for the first time: web, bpe, shards."
