import pytest

from corpus_assets_tests.project import Project, shard_project


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """`shards` in several files, `pack` and `sft`, all with records of 64 tokens."""
    project = shard_project(Project(tmp_path_factory.mktemp("loaders")), 100, shard_tokens=2048)
    project.jsonl("chat.jsonl", [{"question": str(n), "answer": "a" * (1 + n % 13)} for n in range(80)])
    project.edit("pack", kind="document_pack", shards="shards", max_seq_len=64, epochs=2)
    project.edit("chat", kind="source", files="chat.jsonl", validation=0.2)
    project.edit("sft", kind="sft_pack", sources="chat", tokenizer="bpe", sequence_length=64)
    project.build()
    train = project.json("sft/sft_manifest.json")["splits"]["train"]
    assert train["records"] < train["documents"]
    return project
