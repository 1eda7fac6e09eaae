import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from corpus_assets_tests.project import Project, shard_project

FORMATS = ("megatron", "nanotron", "llmc", "olmo", "parquet")


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """Each format, by its name, of `shards`; and `sft_olmo`, `sft_parquet` and `sft_rows` of `sft`."""
    project = shard_project(Project(tmp_path_factory.mktemp("exports") / "my [new] project"), 80, shard_tokens=1024)
    project.jsonl("chat.jsonl", [{"question": str(n), "answer": "a" * (1 + n % 13)} for n in range(80)])
    project.edit("chat", kind="source", files="chat.jsonl", validation=0.2, test=0)
    project.edit("sft", kind="sft_pack", sources="chat", tokenizer="bpe", sequence_length=128)
    for name in FORMATS:
        project.edit(name, kind="export", input="shards", format=name)
    project.edit("sft_olmo", kind="export", input="sft", format="olmo")
    project.edit("sft_parquet", kind="export", input="sft", format="parquet")
    project.edit("sft_rows", kind="export", input="sft", format="parquet", unpacked=True)
    project.build()
    return project


@pytest.fixture(scope="package")
def wide(tmp_path_factory):
    """Each format of three documents whose ids need 32 bits."""
    project = Project(tmp_path_factory.mktemp("wide"))
    tokenizer = Tokenizer(models.BPE({"</s>": 0, "a": 1, "b": 70000} | {f"x{n}": n for n in range(2, 70000)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    project.write("wide.json", tokenizer.to_str())
    project.jsonl("two\nlines.jsonl", ["ab" * 5, "b", "bbba"])
    project.recipe(
        web={"kind": "source", "files": "*.jsonl", "split": "train"},
        bpe={"kind": "tokenizer", "pretrained": "wide.json"},
        shards={"kind": "token_shards", "sources": "web", "tokenizer": "bpe", "context": 4},
        **{name: {"kind": "export", "input": "shards", "format": name} for name in FORMATS},
    )
    project.build()
    return project


@pytest.fixture
def copy(built, project):
    shutil.copytree(built.root, project.root)
    return project
