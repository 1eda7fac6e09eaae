"""The UI never says less than `status` and the last `verify` know. Every run here starts from the UI's own buttons."""

import re
import shutil

import pytest

from corpus_assets_tests.orchestration.serving import (
    eventually,
    finished_run,
    labelled,
    launch,
    materialize_all,
    nodes,
    on_graph,
    open_graph,
    runs,
    ui,
    unsynced,
)
from corpus_assets_tests.project import documents, shard_project
from corpus_assets_tests.rollouts.dumps import rollout_project

pytestmark = pytest.mark.browser
DOWNSTREAM = {"bpe", "shards", "pack", "megatron"}


@pytest.fixture
def built(project):
    shard_project(project).edit("pack", kind="document_pack", shards="shards")
    project.edit("megatron", kind="export", input="shards", format="megatron")
    assert project.cli("build").returncode == 0
    return project


def materialize_unsynced(page, server):
    count = len(runs(server))
    page.goto(f"{server.url}/asset-groups")
    page.get_by_role("button", name="Materialize all").locator("xpath=following::button[1]").click()
    page.get_by_text("Materialize unsynced").click()
    page.get_by_role("button", name=re.compile(r"Materialize \d+ assets?")).click()
    return finished_run(server, count + 1)[1]


def all_fresh(project):
    return {outcome.status for outcome in project.status().values()} == {"fresh"}


def test_every_stale_asset_is_marked_and_one_round_builds_them(built, page, expect, tmp_path):
    with ui(built) as server:
        assert unsynced(server) == set()
        built.edit("bpe", vocab_size=450)
        eventually(lambda: labelled(server, "stale") == DOWNSTREAM)
        open_graph(page, server)
        expect(on_graph(page, "Unsynced")).to_have_count(4)
        page.screenshot(path=tmp_path / "unsynced.png")
        assert materialize_unsynced(page, server) == "SUCCESS"
        assert all_fresh(built)
        eventually(lambda: not unsynced(server))

        built.jsonl("raw/more.jsonl", documents(20, seed=1))  # and nobody observes it
        eventually(lambda: unsynced(server) == {"web", *DOWNSTREAM})
        page.goto(f"{server.url}/assets/web")
        expect(page.get_by_text("To build: added: raw/more.jsonl.")).to_be_visible()
        assert materialize_unsynced(page, server) == "SUCCESS"
        assert all_fresh(built)
        eventually(lambda: not unsynced(server))


def test_a_typo_shows_with_its_line_and_another_output_shows_as_not_built(built, page, expect, tmp_path):
    good = built.path.read_text()
    line = good[: good.index("vocab_size")].count("\n") + 1
    with ui(built) as server:
        open_graph(page, server)
        built.write("recipe.yaml", good.replace("vocab_size", "vocab_sise"))
        on_graph(page, f"mend_line_{line}_of_the_recipe").click()
        expect(page.get_by_text(f"recipe.yaml:{line}:5: assets.bpe.vocab_sise: unknown key").first).to_be_visible()
        page.screenshot(path=tmp_path / "typo.png")

        built.write("recipe.yaml", good)
        eventually(lambda: "shards" in nodes(server))
        assert unsynced(server) == set()

        built.write("recipe.yaml", "output: other\n" + good)
        eventually(lambda: server.log.read_text().count("The UI is at") == 2)
        open_graph(page, server)
        expect(on_graph(page, "Never materialized")).to_have_count(6)
        assert materialize_all(page, server) == "SUCCESS"
    assert (built.root / "other/shards/train-00000.bin").exists()


def test_a_damaged_or_deleted_asset_stands_out_without_a_run(built, page, expect, tmp_path):
    with ui(built) as server:
        with open(built.output / "web/rows.parquet", "r+b") as table:
            table.write(b"\xff" * 100)
        eventually(lambda: labelled(server, "FAILED") == {"web"})
        assert labelled(server, "waiting") == DOWNSTREAM
        assert launch(page, server, "verify") == "FAILURE"
        open_graph(page, server)
        expect(on_graph(page, "waiting_for_web")).to_be_visible()
        page.screenshot(path=tmp_path / "damaged.png")
        page.goto(f"{server.url}/assets/web")
        expect(page.get_by_text("rows.parquet has another sha256. Build again").first).to_be_visible()
        page.goto(f"{server.url}/assets/shards?view=checks")
        page.get_by_text("samples_match_reference").first.click(force=True)
        expect(page.get_by_text("it needs the damaged web").first).to_be_visible()
        page.screenshot(path=tmp_path / "waiting-check.png")
        assert "Do not train" not in nodes(server)["shards"]["description"]
        assert materialize_unsynced(page, server) == "SUCCESS"
        eventually(lambda: not unsynced(server))

        shutil.rmtree(built.output / "pack")
        eventually(lambda: unsynced(server) == labelled(server, "missing") == {"pack"})
        page.goto(f"{server.url}/assets/pack?view=checks")
        page.get_by_text("files_match_manifest").first.click(force=True)
        expect(page.get_by_text("The asset is no longer in the output").first).to_be_visible()


def test_a_failed_build_names_its_culprit_and_the_fix_without_a_stack_trace(built, page, expect, tmp_path):
    built.write("raw/bad.jsonl", '{"text": "fine"}\n{broken\n')
    with ui(built) as server:
        assert materialize_all(page, server) == "FAILURE"
        eventually(lambda: labelled(server, "FAILED") == {"web"})
        open_graph(page, server)
        expect(on_graph(page, "FAILED_web")).to_be_visible()
        expect(on_graph(page, "waiting_for_web")).to_be_visible()
        expect(on_graph(page, "0 / 1 Passed")).to_be_visible()  # the report's
        page.screenshot(path=tmp_path / "failed.png")
        page.goto(f"{server.url}/assets/web")
        expect(page.get_by_text("Mend the file, or set `max_bad_rows: 1`")).to_be_visible()
        page.goto(server.url + page.locator("a[href^='/runs/']").first.get_attribute("href"))  # a click opens a tab
        expect(page.get_by_text("Steps failed: ['web_build']")).to_be_visible()
        expect(page.get_by_text("Stack Trace")).to_have_count(0)
        page.screenshot(path=tmp_path / "run.png")


def test_nodes_have_their_own_names_and_paths_and_only_figures_that_apply(built, page, expect):
    with ui(built) as server:
        open_graph(page, server)
        on_graph(page, "web_files").click()
        expect(page.locator("code").get_by_text("raw", exact=True)).to_be_visible()
        page.goto(f"{server.url}/assets/web")
        expect(page.get_by_text("rows_read", exact=True)).to_be_visible()
        expect(page.get_by_text("rows_encoded")).to_have_count(0)


def test_the_sensor_catches_up_after_its_run_has_failed(project, page, expect):
    rollout_project(project, 2)
    obstacle = project.write("build/rl/mine.txt", "not ours to replace")
    with ui(project) as server:
        eventually(lambda: labelled(server, "FAILED"))
        page.goto(f"{server.url}/assets/rl")
        expect(page.get_by_text("Move it away").first).to_be_visible()
        obstacle.unlink()
        eventually(lambda: (project.output / "rl/asset.json").exists())
        eventually(lambda: not labelled(server, "FAILED"))
        open_graph(page, server)
        expect(on_graph(page, "Materialized")).to_have_count(2)
    assert [row["rollout_id"] for row in project.table("rl/steps.parquet")] == [0, 1]
