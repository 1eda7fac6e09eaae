import shutil

import numpy as np
import pytest

from corpus_assets.packs.merge import STAGE
from corpus_assets_tests.packs.made_elsewhere import (
    TOKENIZER,
    edit_metadata,
    random_pieces,
    read_epoch,
    read_pieces,
    set_value,
    write_epoch,
    write_pack,
)
from corpus_assets_tests.project import documents, shard_project


def add(project, name, seed, training=None, holdout=None, **options):
    training = random_pieces(40, seed) if training is None else training
    holdout = random_pieces(6, seed + 100) if holdout is None else holdout
    project.edit(name, kind="imported_pack", path=f"packs/{name}")
    return write_pack(project.root / "packs" / name, training, holdout, **options)


@pytest.fixture
def two(project):
    project.recipe({"seed": 5}, both={"kind": "merged_pack", "packs": ["may", "june"], "epochs": 3})
    return add(project, "may", 1, note="kept", vocab_size=1000), add(project, "june", 2, length_dtype="<i8")


def test_the_merge_is_what_plain_numpy_gives(project, two):
    assert all(result.passed for result in project.build()["both"].checks.values())
    merged, tokens = project.output / "both", [np.load(folder / "tokens.npy") for folder in two]
    assert np.load(merged / "tokens.npy").tobytes() == np.concatenate(tokens).tobytes()
    rng = np.random.default_rng(5)
    for number, source in enumerate([0, 0, 0, 2]):
        (starts, lengths), (later, more) = (read_epoch(folder, source) for folder in two)
        order = rng.permutation(len(starts) + len(later))
        found = read_epoch(merged, number)
        assert found[0].tolist() == np.concatenate([starts, later + len(tokens[0])])[order].tolist()
        assert found[1].tolist() == np.concatenate([lengths, more])[order].tolist()
        assert (found[0].dtype, found[1].dtype) == (np.int64, np.int32)
    metadata = project.json("both/metadata.json")
    assert "vocab_size" not in metadata
    assert (metadata["note"], metadata["tokenizer_info"], metadata["holdout_epoch"]) == ("kept", TOKENIZER, 3)
    expected = {"path": "packs/june", "tokens": len(tokens[1]), "train_docs": 40, "holdout_docs": 6}
    assert metadata["sources"][1].items() >= (expected | {"offset": len(tokens[0])}).items()


def test_numbers_that_only_pythons_json_has_are_missing_values(project, two):
    edit_metadata(two[0], loss=float("nan"), limits=[float("inf")], holdout_epoch=float("nan"))
    assert project.build()["may"].stats["holdout_epoch"] == 2
    assert project.json("both/metadata.json").items() >= {"loss": None, "limits": [None]}.items()


def test_a_merge_of_merges_keeps_its_history_and_takes_no_pack_twice(project, two):
    july = add(project, "july", 3, holdout=[])
    project.edit("all", kind="merged_pack", packs=["july", "both"])
    project.build()
    [_, both] = project.json("all/metadata.json")["sources"]
    assert [source["path"] for source in both["sources"]] == ["packs/may", "packs/june"]
    expected = [piece for folder in (*two, july) for piece in read_pieces(folder, 0)]
    assert sorted(read_pieces(project.output / "all", 8)) == sorted(expected)
    assert len(read_pieces(project.output / "all", 9)) == 12

    shutil.copytree(two[1], project.root / "copy")
    project.edit("copy", kind="imported_pack", path="copy")
    project.edit("again", kind="merged_pack", packs=["all", "copy"])
    assert "packs/june (merged into all) and copy are the same pack" in project.error()
    project.edit("again", packs=["june", "copy"])
    assert "june and copy are the same pack" in project.error()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_seq_len": 128}, "may has max_seq_len 64 and june has 128"),
        ({"tokenizer_info": TOKENIZER | {"name_or_path": "other"}}, "name_or_path is some/model in may and other in"),
        ({"tokenizer_info": TOKENIZER | {"vocab_size": 1001}}, "vocab_size is 1000 in may and 1001 in june"),
        ({"tokenizer_info": TOKENIZER | {"eos_token_id": 3}}, "eos_token_id is 2 in may and 3 in june"),
    ],
)
def test_packs_that_disagree_are_refused(project, two, fields, message):
    edit_metadata(two[1], **fields)
    assert message in project.error()


def test_a_recorded_hash_decides_even_after_a_merge_with_a_pack_that_has_none(project, two):
    edit_metadata(two[1], tokenizer_info=TOKENIZER | {"sha256": "aa"})
    july = add(project, "july", 3, tokenizer_info=TOKENIZER | {"sha256": "bb"})
    project.edit("all", kind="merged_pack", packs=["both", "july"])
    assert "sha256 is aa in both and bb in july" in project.error()
    edit_metadata(july, tokenizer_info=TOKENIZER | {"sha256": "aa", "name_or_path": "renamed"})
    project.build()


@pytest.mark.parametrize(
    ("first", "second", "merged"), [("<u2", "<u4", "<u4"), (">u2", ">i4", "<i4"), ("<i4", "<u8", "<u8")]
)
def test_ids_are_never_narrowed(project, two, first, second, merged):
    wide = {"tokenizer_info": TOKENIZER | {"vocab_size": 100_000}}
    add(project, "may", 1, dtype=first, **wide)
    add(project, "june", 2, training=[[70000, 2]], dtype=second, **wide)
    project.build()
    assert np.load(project.output / "both/tokens.npy").dtype.str == merged
    assert [70000, 2] in read_pieces(project.output / "both", 0)


def test_a_holdout_piece_that_is_trained_on_leaves_the_holdout(project, two):
    long, short, near = [7] * 31 + [2], [7] * 30 + [2], [8] + [7] * 30 + [2]
    add(project, "may", 1, holdout=[long, short, near])
    add(project, "june", 2, training=[short, long], holdout=[long], dtype="<u4")
    assert project.build()["both"].stats["holdout_pieces_removed"] == 2
    assert sorted(read_pieces(project.output / "both", 3)) == [short, near]
    assert long in read_pieces(project.output / "both", 0)


def test_a_changed_source_makes_the_merge_stale_and_not_damaged(project, two):
    project.build()
    set_value(two[0] / "tokens.npy", 0, 999)
    assert project.verify("both").checks["ranges_match_sources"].message.startswith("Not rerun")
    with project.engine() as engine:
        shutil.rmtree(project.output / "both")
        assert "packs/may is not as it was" in engine.build("both").error
    project.build()
    assert np.load(project.output / "both/tokens.npy")[0] == 999


def test_built_packs_merge_and_show_traces_a_piece_to_its_row(project):
    shard_project(project, 40)
    project.jsonl("later.jsonl", documents(40, seed=9))
    project.edit("later", kind="source", files="later.jsonl", split="train")
    project.edit("more", kind="token_shards", sources="later", tokenizer="bpe")
    project.edit("first", kind="document_pack", shards="shards")
    project.edit("second", kind="document_pack", shards="more")
    project.edit("both", kind="merged_pack", packs=["first", "second"])
    project.build()
    job, asset = project.engine().as_published("both")
    shown = [STAGE.show(job, asset, "train", index) for index in range(8)]
    assert {each.facts["pack"] for each in shown} == {"first", "second"}
    for each in shown:
        assert each.spans[0][0].startswith(f"{9 * (each.facts['source'] == 'later')}.{each.facts['row']} ")
    assert "second" in STAGE.preview(job, asset)["sources"]


def copy_a_training_piece_into_the_holdout(folder):
    (starts, lengths), (held, sizes) = read_epoch(folder, 0), read_epoch(folder, 3)
    source, target = lengths.argmax(), sizes.argmax()
    sizes[target] = lengths[source] = 32
    write_epoch(folder, 0, starts, lengths)
    write_epoch(folder, 3, held, sizes)
    tokens = np.load(folder / "tokens.npy")
    set_value(folder / "tokens.npy", slice(held[target], held[target] + 32), tokens[starts[source] :][:32])


DAMAGE = [
    ("ranges_match_sources", "of june", lambda f: set_value(f / "tokens.npy", -1, 5)),
    ("ranges_match_sources", "narrowed", lambda f: np.save(f / "tokens.npy", np.load(f / "tokens.npy").astype("i2"))),
    ("ranges_match_sources", "offsets and sizes", lambda f: edit_metadata(f, sources=[])),
    ("pieces_match_sources", "training pieces", lambda f: set_value(f / "epoch_0/doc_start.npy", 0, lambda n: n + 1)),
    ("pieces_match_sources", "holdout is not", lambda f: set_value(f / "epoch_3/doc_len.npy", 0, lambda n: n - 1)),
    ("pieces_match_sources", "that may holds", lambda f: set_value(f / "tokens.npy", 0, 1)),
    ("holdout_is_unseen", "1 holdout pieces", copy_a_training_piece_into_the_holdout),
]


@pytest.mark.parametrize(("check", "message", "damage"), DAMAGE)
def test_damage_fails_its_check(project, two, check, message, damage):
    project.build()
    damage(project.output / "both")
    assert message in project.failed_checks("both")[check]


def test_one_packs_test_documents_are_in_no_training_epoch_of_a_merge(project):
    texts = documents(100, words=30)
    project.jsonl("a/train.jsonl", documents(20, seed=1))
    project.jsonl("a/test.jsonl", texts)
    project.jsonl("b.jsonl", [*texts, *documents(20, seed=2)])
    project.recipe(
        a={"kind": "source", "files": "a", "validation": 0, "test": 0},
        b={"kind": "source", "files": "b.jsonl", "split": "train"},
        bpe={"kind": "tokenizer", "train_on": ["a"], "vocab_size": 400},
        **{f"{name}_shards": {"kind": "token_shards", "sources": name, "tokenizer": "bpe"} for name in "ab"},
        **{f"{name}_pack": {"kind": "document_pack", "shards": f"{name}_shards", "max_seq_len": 64} for name in "ab"},
        both={"kind": "merged_pack", "packs": ["a_pack", "b_pack"]},
    )
    stats = project.build()["both"].stats
    lengths = [row["length"] for row in project.table("b_shards/train.documents.parquet") if row["row"] >= 100]
    assert stats["train_tokens"] == sum(lengths) + sum(map(len, project.records("a_shards")))
