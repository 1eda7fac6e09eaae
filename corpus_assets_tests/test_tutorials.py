"""Each tutorial, followed word for word: its titled blocks become files, and its commands are run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parent.parent / "docs"


def follow(page, project):
    """Returns all that the commands print."""
    environment, printed = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, ""
    for title, text in re.findall(r'```\w+(?: title="(.*?)")?\n(.*?)```', (DOCS / page).read_text("utf-8"), re.DOTALL):
        if title:
            project.write(title, text)
            continue
        result = subprocess.run(["sh", "-ec", text], cwd=project.root, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        printed += result.stdout
    return printed


def test_a_crawl_becomes_a_pretrained_model(project):
    printed = follow("tutorial-pretraining.md", project)
    before, after = map(float, re.search(r"fell from (\S+) to (\S+)\.", printed).groups())
    assert after < before - 1
    stats = {name: project.json(f"{name}/asset.json")["stats"] for name in ("prose", "private", "distinct")}
    assert sum(stats["prose"]["dropped"].values()) >= 30
    assert stats["private"]["rows_rewritten"]
    assert stats["distinct"]["dropped"]["near_duplicate"] > 20
    assert (project.root / "model/model.safetensors").exists()


def test_conversations_become_an_sft_model_and_a_dpo_model(project):
    printed = follow("tutorial-finetuning.md", project)
    assert 0 < float(re.search(r"SFT loss was (\S+)\.", printed)[1]) < 8
    assert float(re.search(r"DPO loss was (\S+)\.", printed)[1]) == pytest.approx(0.69, abs=0.1)
    assert (project.root / "dpo_model/model.safetensors").exists()
