import re
import subprocess
import sys
from pathlib import Path

import pytest

from corpus_assets_tests.release.released import released_project

PAGE = Path(__file__).parents[2] / "docs/loaders.md"


@pytest.fixture(scope="module")
def example(built):
    """The variables that the page's first example leaves."""
    import torch

    names, threads = {}, torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, threads that wait for each other make a tiny model crawl
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(built.root)
        exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], names)
    torch.set_num_threads(threads)
    return names


def test_the_documented_training_loop_learns(example):
    assert max(example["losses"][-5:]) < example["losses"][0] - 0.5


def test_position_ids_keep_a_transformers_model_from_attending_across_documents(example):
    model, data = example["model"], example["data"]
    index = next(index for index in range(len(data)) if len(data.boundaries(index)) > 2)
    inputs, _, positions = data.evaluation_batch(batch_index=index, batch_size=1, position_ids=True)
    second = slice(*data.boundaries(index)[1:3])
    alone = model(input_ids=inputs[:, second]).logits
    assert model(input_ids=inputs, position_ids=positions, use_cache=False).logits[:, second].allclose(alone, atol=1e-4)
    assert not model(input_ids=inputs).logits[:, second].allclose(alone, atol=1e-4)


ONLY_THESE = """
import sys
class Refuser:
    def find_spec(self, name, *_):
        top = name.partition(".")[0]
        if top not in {*sys.stdlib_module_names, "corpus_assets", *sys.argv[1:]} and not top.startswith("_"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Refuser())
from corpus_assets.loaders import DocumentPackDataset, SFTPackedDataset, TokenShardDataset
for data in TokenShardDataset("build/shards"), DocumentPackDataset("build/pack"), SFTPackedDataset("build/sft/train"):
    print(len(data.sequence(0)[0]), data.tokenizer_path.is_dir())
"""


def test_the_loaders_need_only_the_packages_that_the_page_names(tmp_path):
    packages = re.search("--no-deps . && pip install (.*)", PAGE.read_text("utf-8"))[1].split()
    script = [sys.executable, "-c", ONLY_THESE, *packages]
    result = subprocess.run(script, cwd=released_project(tmp_path).root, capture_output=True, text=True)
    assert result.stdout.split()[1::2] == ["True"] * 3, result.stderr
