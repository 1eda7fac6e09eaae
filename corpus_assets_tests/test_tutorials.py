"""Each tutorial, followed word for word: its titled blocks become files, and its commands are run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from corpus_assets_tests.project import documents

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parent.parent / "docs"


def follow(text, project):
    """Returns all that the commands print."""
    environment, printed = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, ""
    for title, block in re.findall(r'```\w+(?: title="(.*?)")?\n(.*?)```', text, re.DOTALL):
        if title:
            project.write(title, block)
            continue
        result = subprocess.run(["sh", "-ec", block], cwd=project.root, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        printed += result.stdout
    return printed


def test_a_crawl_becomes_a_pretrained_model(project):
    printed = follow((DOCS / "tutorial-pretraining.md").read_text("utf-8"), project)
    before, after = map(float, re.search(r"fell from (\S+) to (\S+)\.", printed).groups())
    assert after < before - 1
    stats = {name: project.json(f"{name}/asset.json")["stats"] for name in ("prose", "private", "distinct")}
    assert sum(stats["prose"]["dropped"].values()) >= 30
    assert stats["private"]["rows_rewritten"]
    assert stats["distinct"]["dropped"]["near_duplicate"] > 10
    assert (project.root / "model/model.safetensors").exists()


def test_conversations_become_an_sft_model_and_a_dpo_model(project):
    printed = follow((DOCS / "tutorial-finetuning.md").read_text("utf-8"), project)
    assert 0 < float(re.search(r"SFT loss was (\S+)\.", printed)[1]) < 8
    assert float(re.search(r"DPO loss was (\S+)\.", printed)[1]) == pytest.approx(0.69, abs=0.1)
    assert (project.root / "dpo_model/model.safetensors").exists()


def test_the_readme_leads_from_raw_files_to_a_batch(project):
    project.jsonl("raw/web.jsonl", documents(500))
    section = (DOCS.parent / "README.md").read_text("utf-8").split("\n## ")[1]
    assert "[8, 1024]" in follow(f"{section}```sh\npython first_batch.py\n```", project)
