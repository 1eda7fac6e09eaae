"""Each layout, read with nothing but its description."""

import csv
import gzip
import shutil
import struct
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus_assets.exports import documents, llmc, megatron, olmo, parquet
from corpus_assets.exports.format import read_export_manifest
from corpus_assets.exports.layouts import LAYOUTS
from corpus_assets.exports.nanotron import token_count_text
from corpus_assets_tests.exports.expected import conversations, flat


@pytest.fixture(params=[("built", "train", 2), ("built", "test", 2), ("wide", "train", 4)], ids=str)
def case(request):
    name, split, width = request.param
    project = request.getfixturevalue(name)
    return project, split, width, project.records("shards", split)


def test_megatron(case):
    project, split, width, records = case
    prefix = project.output / "megatron" / f"{split}-{project.json('shards/asset.json')['sha256'][:12]}"
    count, lengths = len(records), [len(record) for record in records]
    starts = [width * start for start in accumulate([0, *lengths[:-1]])]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, {2: 8, 4: 4}[width], count, count + 1)
    arrays = struct.pack(f"<{count}i{2 * count + 1}q", *lengths, *starts, *range(count + 1))
    assert prefix.with_suffix(".idx").read_bytes() == header + arrays
    assert np.fromfile(prefix.with_suffix(".bin"), f"<u{width}").tolist() == flat(records)


def test_megatron_offsets_past_32_bits(tmp_path):
    spans = {"start": 600_000_000 * np.arange(5), "length": np.full(5, 600_000_000)}
    pq.write_table(pa.table(spans), tmp_path / "train.documents.parquet", row_group_size=2)
    split = documents.DocumentRange(None, tmp_path, "train", range(5), 0, 3_000_000_000)
    starts = struct.unpack_from("<5q", b"".join(megatron._index_arrays(split, 2)), offset=4 * 5)
    assert list(starts) == [1_200_000_000 * n for n in range(5)]


def test_nanotron(case):
    project, split, width, records = case
    folder = project.output / "nanotron" / split
    assert np.fromfile(folder / f"{split}.ds", f"<u{width}").tolist() == flat(records)
    assert np.fromfile(folder / f"{split}.ds.index", "<u8").tolist() == list(accumulate(map(len, records)))
    count = len(flat(records))
    [version] = (folder.parents[1] / ".versions/bpe").glob("*/")
    assert (
        folder / f"{split}.ds.metadata"
    ).read_text() == f"./build/.versions/bpe/{version.name}|{width}\n{count}\n{token_count_text(count)}"


def test_token_counts_have_three_digits():
    counts = {9: "9.00 T", 120: "120 T", 1500: "1.50 kT", 999_999: "1.00 MT", 12_345_678_901: "12.3 GT"}
    assert {count: token_count_text(count) for count in counts} == counts


def read_llmc(folder, split, width):
    shards = []
    for path in sorted(folder.glob(f"{split}-*.bin")):
        shards.append(np.fromfile(path, f"<u{width}", offset=1024).tolist())
        signature = {2: [20240520, 1], 4: [20240801, 7]}[width]
        assert np.fromfile(path, "<i4", 256).tolist() == [*signature, len(shards[-1])] + [0] * 253
    return shards


def test_llmc(case):
    project, split, width, records = case
    assert read_llmc(project.output / "llmc", split, width) == [flat([ids[-1], *ids[:-1]] for ids in records)]
    warning = project.json("llmc/asset.json")["checks"]["suits_trainer"]
    assert not warning["passed"]
    assert {2: "looks for 50256", 4: "need uint32"}[width] in warning["message"]


def read_olmo(folder, ids_pattern, dtype, values_pattern=None):
    """Each document's values, and its CSV row."""
    found, rows = [], []
    files = zip(*(sorted(folder.glob(each)) for each in (ids_pattern, values_pattern or ids_pattern)), strict=True)
    for ids, values in files:
        lines = gzip.decompress(ids.with_suffix(".csv.gz").read_bytes()).decode().splitlines()
        rows += csv.reader(lines)
        found += [np.fromfile(values, dtype)[int(row[0]) : int(row[1])].tolist() for row in rows[-len(lines) :]]
    return found, rows


def test_olmo(case):
    project, split, width, records = case
    found, rows = read_olmo(project.output / "olmo" / split, "*.npy", f"<u{width}")
    assert found == records
    index = enumerate(project.table(f"shards/{split}.documents.parquet"))
    assert [row[2:] for row in rows] == [[str(n), at["file"].replace("\n", " "), str(at["row"] + 1)] for n, at in index]


def test_parquet(case):
    project, split, _, records = case
    assert project.table(f"parquet/{split}-00000.parquet") == [{"input_ids": ids, "labels": ids} for ids in records]


def test_an_empty_split_has_no_files(wide):
    assert not [path for path in wide.output.glob("*/validation*") if path.parent.name != "shards"]


def parquet_rows(project, name):
    return flat(project.table(path) for path in sorted((project.output / name).glob("train-*.parquet")))


@pytest.mark.parametrize("small", [False, True])
def test_sft_exports_and_exports_in_several_files(copy, monkeypatch, small):
    if small:
        for module, name in ((llmc, "SHARD_TOKENS"), (olmo, "PART_TOKENS"), (parquet, "FILE_TOKENS")):
            monkeypatch.setattr(module, name, 700)
        monkeypatch.setattr(documents, "GROUP_TOKENS", 300)
        for name in ("llmc", "olmo", "parquet", "sft_olmo", "sft_parquet", "sft_rows"):
            (copy.output / name / "trainer_config.txt").unlink()
        copy.build()
        records, shards = copy.records("shards"), read_llmc(copy.output / "llmc", "train", 2)
        assert 600 < min(map(len, shards)) <= max(map(len, shards)) <= 700
        assert flat(shards) == [2, *flat(records)[:-1]]
        assert read_olmo(copy.output / "olmo/train", "*.npy", "<u2")[0] == records
        assert [row["input_ids"] for row in parquet_rows(copy, "parquet")] == records

    ids, labels = conversations(copy)
    folder = copy.output / "sft_olmo/train"
    assert (folder / "token_ids_part_0001.npy").exists() == small
    assert read_olmo(folder, "token_ids_part_*.npy", "<u2")[0] == ids
    masks, _ = read_olmo(folder, "token_ids_part_*.npy", bool, "labels_mask_part_*.npy")
    assert flat(masks) == [label != -100 for label in flat(labels)]

    rows = parquet_rows(copy, "sft_parquet")
    assert len(rows) == copy.json("sft/sft_manifest.json")["splits"]["train"]["records"] < len(ids)
    assert all(sum(row["seq_lengths"]) == len(row["input_ids"]) == len(row["labels"]) for row in rows)
    for column, expected in (("input_ids", flat(ids)), ("labels", flat(labels)), ("seq_lengths", list(map(len, ids)))):
        assert flat(row[column] for row in rows) == expected
    assert parquet_rows(copy, "sft_rows") == [
        {"input_ids": one, "labels": other, "attention_mask": [1] * len(one)}
        for one, other in zip(ids, labels, strict=True)
    ]


@pytest.mark.parametrize("name", [*LAYOUTS, "sft_olmo", "sft_parquet", "sft_rows"])
def test_the_row_groups_of_the_index_change_no_byte(built, monkeypatch, tmp_path, name):
    monkeypatch.setattr(olmo, "PART_TOKENS", 700)
    monkeypatch.setattr(parquet, "FILE_TOKENS", 700)
    monkeypatch.setattr(documents, "GROUP_TOKENS", 300)
    monkeypatch.setattr(megatron, "WRITE_ITEMS", 11)
    job, asset = built.engine().as_published(name)
    manifest, written = read_export_manifest(asset.folder), []
    source = shutil.copytree(built.output / job.settings.input, tmp_path / "input")
    index = source / "train.documents.parquet"
    for size in (10_000, 7):
        pq.write_table(pq.read_table(index), index, row_group_size=size)
        split, folder = next(documents.splits_of(manifest, source)), tmp_path / str(size)
        folder.mkdir()
        LAYOUTS[manifest.format].write(job, split, folder)
        LAYOUTS[manifest.format].read_back(job, split, folder)
        written.append({path.name: path.read_bytes() for path in folder.rglob("*.*")})
    assert pq.ParquetFile(index).num_row_groups > 3
    assert written[0] == written[1] != {}
