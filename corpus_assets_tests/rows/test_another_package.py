"""The kind that docs/extending.md walks through, installed as a package of its own."""

import os
import re
import sys
from pathlib import Path

import pytest
from distributed import LocalCluster
from tokenizers import Tokenizer

from corpus_assets import build_definitions
from corpus_assets.core.errors import RecipeError
from corpus_assets_tests.curation.prose import curate, page, reasons
from corpus_assets_tests.sources.files import kept_texts

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    """Laid out as pip would leave it, which needs no index to fetch a build tool from."""
    site = tmp_path_factory.mktemp("site")
    (site / "corpus_signatures.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    entries = re.search(r'entry-points."corpus_assets.kinds"]\n(.*?)```', PAGE, re.DOTALL)[1].replace('"', "")
    (record := site / "corpus_signatures-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: corpus-signatures\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[corpus_assets.kinds]\n{entries}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        yield
    sys.modules.pop("corpus_signatures", None)


def test_its_kinds_build_on_dask_are_cached_by_file_and_feed_token_shards(project):
    with LocalCluster(
        n_workers=1, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp"
    ) as cluster:
        rows = [f"{page(0)}\n-- \nAnn", "\n-- \nBob", "Short"]
        curate(project, rows, "strip_signatures", top={"workers": cluster.scheduler_address})
        assert kept_texts(project, "out") == [page(0), "Short"]
    project.path.write_text(re.sub("workers: .*", "workers: 1", project.path.read_text()))
    project.jsonl("raw/x.jsonl", ["Brief"])
    project.edit("long", kind="long_enough", sources="out")
    project.edit("bpe", kind="tokenizer", train_on="long", vocab_size=300)
    project.edit("shards", kind="token_shards", sources="long", tokenizer="bpe")
    assert project.build()["out"].work["bytes_read"] == len("Brief")
    assert set(reasons(project, "long").values()) == {("short", None)}
    [ids] = project.records("shards")
    assert Tokenizer.from_file(str(project.output / "bpe/tokenizer.json")).decode(ids) == page(0)
    assert build_definitions(project.path).resolve_job_def("build").execute_in_process().success
    assert "strip_signatures" in (project.output / "report.html").read_text()
    with pytest.raises(RecipeError, match="the likely fix is `strip_signatures`"):
        curate(project, rows, "strip_signature").build()
