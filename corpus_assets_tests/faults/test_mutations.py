"""Each builder, broken on purpose in several ways, is caught by a blocking check, and nothing is published."""

import json
import shutil
from dataclasses import replace
from importlib import import_module
from pkgutil import resolve_name

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus_assets.kinds import KINDS
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.project import Project
from corpus_assets_tests.release.released import built_from_scratch


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return built_from_scratch(tmp_path_factory.mktemp("mutations"))


def halve(values):
    return values[: len(values) // 2]


def shift(values):
    return np.roll(values, 1, axis=0)


def swap(values):
    return np.concatenate([values[len(values) // 2 :], halve(values)])


def rewrite(path, change):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        pq.write_table(table.take(change(np.arange(len(table)))), path)
    elif path.suffix == ".arrow":
        table = pa.ipc.open_file(path.read_bytes()).read_all()
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table.take(change(np.arange(len(table)))))
    elif path.suffix == ".npy":
        np.save(path, change(np.load(path)))
    else:
        change(np.fromfile(path, "u1" if "mask" in path.name else "<u2")).tofile(path)


def in_file(pattern, change):
    """The builder writes this file wrongly, before it is hashed."""
    return lambda folder: rewrite(max(folder.glob(pattern), key=lambda path: path.stat().st_size), change)


def in_column(name, column):
    """Each row gets its neighbour's value."""

    def mutate(folder):
        table = pq.read_table(folder / name)
        moved = table[column].take(shift(np.arange(len(table))))
        pq.write_table(table.set_column(table.column_names.index(column), column, moved), folder / name)

    return mutate


def in_json(name, change):
    def mutate(folder):
        value = json.loads((folder / name).read_text())
        change(value)
        (folder / name).write_text(json.dumps(value))

    return mutate


def swap_ids(tokenizer):
    vocab = tokenizer["model"]["vocab"]
    vocab["e"], vocab["a"] = vocab["a"], vocab["e"]


WRITTEN_WRONGLY = {
    "source": [
        in_file("rows.parquet", halve),
        in_column("rows.parquet", "text_hash"),
        in_column("rows.parquet", "row"),
    ],
    "near_dedup": [
        in_file("rows.parquet", halve),
        in_column("rows.parquet", "split"),
        in_column("dropped.parquet", "row"),
    ],
    "decontaminate": [
        in_file("rows.parquet", halve),
        in_column("rows.parquet", "split"),
        in_column("rows.parquet", "row"),
    ],
    "filter": [
        in_file("rows.parquet", halve),
        in_column("signals.parquet", "kept"),
        in_column("signals.parquet", "row"),
    ],
    "rewrite": [
        in_file("rows.parquet", halve),
        in_column("rows.parquet", "text_hash"),
        in_column("rows.parquet", "split"),
    ],
    "paragraph_dedup": [
        in_file("rows.parquet", halve),
        in_column("rows.parquet", "bytes"),
        in_column("rows.parquet", "key_hash"),
    ],
    "preference_pack": [
        in_file("train.arrow", halve),
        in_file("train.arrow", shift),
        in_column("train.documents.parquet", "row"),
    ],
    "tokenizer": [
        in_json("tokenizer.json", swap_ids),
        in_json("tokenizer.json", lambda value: value.update(normalizer={"type": "Lowercase"})),
        in_json("tokenizer_audit.json", lambda value: value["named_token_ids"].update(eos_token=7)),
        in_json("tokenizer_audit.json", lambda value: value.update(vocab_size=256)),
    ],
    "token_shards": [
        *(in_file("train-*.bin", change) for change in (halve, shift, swap)),
        in_column("train.documents.parquet", "row"),
    ],
    "document_pack": [
        in_file("tokens.npy", swap),
        in_file("epoch_0/doc_len.npy", shift),
        in_file("epoch_1/doc_start.npy", halve),
    ],
    "merged_pack": [in_file("tokens.npy", swap), in_file("tokens.npy", halve), in_file("epoch_0/doc_len.npy", shift)],
    "imported_pack": [
        in_json("imported_pack.json", lambda value: value["files"].popitem()),
        in_json("imported_pack.json", lambda value: value.update(holdout_epoch=1)),
    ],
    "sft_pack": [
        in_file("train.loss_mask.bin", shift),
        in_file("train.input_ids.bin", swap),
        in_column("train.documents.parquet", "row"),
    ],
    "feature_bank": [in_file("features.f16.npy", change) for change in (halve, shift, swap)],
    "merged_bank": [in_file("features.f16.npy", change) for change in (halve, shift, swap)],
    "imported_bank": [in_json("imported.json", lambda value: value["files"].popitem())],
    "rollout_tables": [
        in_file("samples.parquet", halve),
        in_column("samples.parquet", "reward"),
        in_file("steps.parquet", halve),
    ],
    "export": [in_file("**/train*", change) for change in (halve, shift, swap)],
}


def failure_of(built, tmp_path, kind):
    project = Project(
        shutil.copytree(built.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".cache", ".versions"))
    )
    name = next(name for name, settings in load_recipe(project.path).assets.items() if settings.kind == kind)
    shutil.rmtree(project.output / name)
    error = project.attempt(name)[name].error or ""
    assert not (project.output / name).exists()
    return error


def test_every_kind_is_mutated():
    assert WRITTEN_WRONGLY.keys() == KINDS.keys()


@pytest.mark.parametrize(
    ("kind", "mutate"), [(kind, each) for kind, listed in WRITTEN_WRONGLY.items() for each in listed]
)
def test_a_file_that_is_written_wrongly(built, tmp_path, monkeypatch, kind, mutate):
    stage, (module, attribute) = resolve_name(KINDS[kind].stage), KINDS[kind].stage.split(":")

    def build(job, folder):
        stats = stage.build(job, folder)
        mutate(folder)
        return stats

    monkeypatch.setattr(import_module(module), attribute, replace(stage, build=build))
    assert failure_of(built, tmp_path, kind).startswith("Check ")


def halve_records(encoded):
    return replace(encoded, lengths=encoded.lengths // 2)


def halve_texts(batch):
    return replace(batch, texts=resolve_name("pyarrow.compute:utf8_slice_codeunits")(batch.texts, 0, 20))


@pytest.mark.parametrize(
    ("kind", "function", "change"),
    [
        ("source", "corpus_assets.sources.build._data_files", halve),
        ("source", "corpus_assets.sources.reading.document_batch", halve_texts),
        ("near_dedup", "corpus_assets.curation.near_dedup.build.find_clusters", lambda found: found[:0]),
        ("decontaminate", "corpus_assets.curation.decontaminate.overlap.best_hits", lambda hits: hits[:0]),
        (
            "filter",
            "corpus_assets.curation.filter.signals._quality_signals",
            lambda found: found | {"sentences": found["words"]},
        ),
        ("token_shards", "corpus_assets.shards.encoding.RecordEncoder.encode", halve_records),
        ("sft_pack", "corpus_assets.sft.encoding.MaskEncoder.encode", halve_records),
        ("document_pack", "corpus_assets.packs.build.withheld_pieces", halve),
    ],
)
def test_a_function_that_gives_a_wrong_result(built, tmp_path, monkeypatch, kind, function, change):
    right = resolve_name(function)
    monkeypatch.setattr(function, lambda *arguments, **options: change(right(*arguments, **options)))
    assert failure_of(built, tmp_path, kind).startswith("Check ")
