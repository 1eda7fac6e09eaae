import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.packs.build import STAGE
from corpus_assets.packs.documents import Documents
from corpus_assets_tests.packs.made_elsewhere import edit_metadata, read_epoch, read_pieces, set_value, write_epoch
from corpus_assets_tests.project import Project, shard_project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = shard_project(Project(tmp_path_factory.mktemp("pack")), 120, shard_tokens=1024)
    project.edit("pack", kind="document_pack", shards="shards", max_seq_len=48, epochs=3)
    project.build()
    return project


@pytest.fixture
def copy(built, project):
    shutil.copytree(built.root, project.root)
    return project


def test_pieces_are_the_documents_and_the_holdout_is_validation(built):
    folder = built.output / "pack"
    assert sorted(path.name for path in folder.glob("epoch_*")) == [f"epoch_{n}" for n in range(4)]
    for split, number in (("train", 0), ("train", 2), ("validation", 3)):
        starts, lengths = read_epoch(folder, number)
        assert (starts.dtype, lengths.dtype) == (np.int64, np.int32)
        assert 2 <= lengths.min() <= lengths.max() == 48
        documents = [[]]
        for _, piece in sorted(zip(starts, read_pieces(folder, number), strict=True)):
            documents[-1] += piece
            documents += [[]] * (piece[-1] == 2)
        assert documents[:-1] == built.records("shards", split)
    assert len({read_epoch(folder, number)[0].tobytes() for number in range(3)}) == 3
    assert built.json("pack/metadata.json") == {
        "tokenizer_info": {
            "vocab_size": 500,
            "name_or_path": "bpe",
            "eos_token_id": 2,
            "sha256": built.json("shards/corpus_manifest.json")["tokenizer_sha256"],
        },
        "max_seq_len": 48,
        "total_length": len(np.load(folder / "tokens.npy")),
        "layout": "document",
        "holdout_epoch": 3,
    }
    assert not built.failed_checks("pack")


def test_the_same_recipe_gives_the_same_bytes_elsewhere(built, copy):
    shutil.rmtree(copy.output / "pack")
    assert copy.build()["pack"].sha256 == built.json("pack/asset.json")["sha256"]


def test_show_decodes_a_piece_and_names_its_row(built):
    job, asset = built.engine().as_published("pack")
    lines = (built.root / "raw/web.jsonl").read_text().splitlines()
    for split in ("train", "validation"):
        shown = STAGE.show(job, asset, split, 1)
        [(text, _)] = shown.spans
        assert text.split("<|")[0] in json.loads(lines[int(shown.facts["row"])])["text"]
    with pytest.raises(CorpusError, match="there is no 9999"):
        STAGE.show(job, asset, "train", 9999)
    with pytest.raises(CorpusError, match="no split 'test'"):
        STAGE.show(job, asset, "test", 0)


def test_no_validation_gives_an_empty_holdout_and_a_warning(copy):
    copy.edit("web", validation=0)
    checks = copy.build()["pack"].checks
    assert [name for name, result in checks.items() if not result.passed] == ["holdout_has_pieces"]
    assert read_pieces(copy.output / "pack", 3) == []


def test_a_document_without_ids_is_left_out_and_wide_ids_are_kept(project):
    tokenizer = Tokenizer(models.BPE({"</s>": 0, "a": 1, "b": 70000} | {f"x{n}": n for n in range(2, 70000)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    project.write("wide.json", tokenizer.to_str())
    project.jsonl("rows.jsonl", ["ab", "?", "bbba", "!"])
    project.recipe(
        web={"kind": "source", "files": "rows.jsonl", "split": "train"},
        wide={"kind": "tokenizer", "pretrained": "wide.json"},
        shards={"kind": "token_shards", "sources": "web", "tokenizer": "wide"},
        pack={"kind": "document_pack", "shards": "shards", "max_seq_len": 4},
    )
    assert project.build()["pack"].stats["documents_without_tokens"] == 2
    assert sorted(read_pieces(project.output / "pack", 0)) == [[1, 0], [1, 70000, 0], [70000] * 3]

    index = project.output / "shards/train.documents.parquet"
    lengths = pq.read_table(index)["length"].to_pylist()
    pq.write_table(pq.read_table(index), index, row_group_size=1)
    documents = Documents(project.output / "shards", "train")
    pieces = documents.pieces(4)
    assert sorted(zip(*read_epoch(project.output / "pack", 0), strict=True)) == [
        *zip(pieces.starts, pieces.lengths, strict=True)
    ]
    holders = [number for number, length in enumerate(lengths) if length > 1 for _ in range(length)]
    assert [documents.holding(position) for position in range(documents.tokens)] == holders


def test_a_length_that_cannot_hold_every_document_is_refused(copy):
    copy.edit("pack", max_seq_len=2)
    with pytest.raises(RecipeError, match="max_seq_len: should be greater than or equal to 3"):
        copy.engine()


def join_two_documents(folder):
    starts, lengths = read_epoch(folder, 0)
    order = np.argsort(starts)
    starts, lengths = starts[order], lengths[order]
    first = np.flatnonzero(lengths < 40)[0]
    lengths[first] += 1
    starts[first + 1] += 1
    lengths[first + 1] -= 1
    write_epoch(folder, 0, starts, lengths)


DAMAGE = [
    ("pieces_in_range", "starts and", lambda f: np.save(f / "epoch_1/doc_len.npy", read_epoch(f, 1)[1][1:])),
    ("pieces_in_range", "piece 5 is out", lambda f: set_value(f / "epoch_2/doc_start.npy", 5, 10**9)),
    ("pieces_in_range", "length 49", lambda f: set_value(f / "epoch_3/doc_len.npy", 0, 49)),
    ("epochs_are_permutations", "epoch_2 does not", lambda f: set_value(f / "epoch_2/doc_len.npy", 0, lambda n: n - 1)),
    ("epochs_are_permutations", "only 2 different", lambda f: write_epoch(f, 1, *read_epoch(f, 0))),
    ("holdout_is_disjoint", "1 of its pieces", lambda f: set_value(f / "epoch_3/doc_start.npy", 2, 1)),
    ("totals_match", "total_length 7", lambda f: edit_metadata(f, total_length=7)),
    ("totals_match", "train_tokens", lambda f: set_value(f / "epoch_0/doc_len.npy", 0, lambda n: n - 1)),
    ("totals_match", "epoch folders", lambda f: shutil.rmtree(f / "epoch_1")),
    ("tokens_match_shards", "Token 2,000 ", lambda f: set_value(f / "tokens.npy", 2000, lambda n: n ^ 1)),
    ("pieces_follow_documents", "spans two", join_two_documents),
    ("pieces_follow_documents", "gap", lambda f: set_value(f / "epoch_0/doc_start.npy", 0, lambda n: n + 1)),
]


@pytest.mark.parametrize(("check", "message", "damage"), DAMAGE)
def test_damage_fails_its_check(copy, check, message, damage):
    damage(copy.output / "pack")
    assert message in copy.failed_checks("pack")[check]
