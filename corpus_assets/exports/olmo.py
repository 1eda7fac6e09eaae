"""OLMo-core's files: raw ids in a .npy that has no header, a .csv.gz of documents, and for SFT a raw mask."""

from __future__ import annotations

import glob
import gzip
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from corpus_assets.core.arrays import to_arrow, to_numpy
from corpus_assets.core.stage import Job
from corpus_assets.exports.documents import DocumentRange
from corpus_assets.exports.format import ExportManifest
from corpus_assets.exports.layout import ConfigPaths, Layout, raw_values, require_same
from corpus_assets.packs.streams import COMPARE_ITEMS, FileWriter, blocks

PART_TOKENS = 1_000_000_000  # OLMo-core's packing counts a file's tokens in uint32.
COLUMNS = ("start", "end", "id", "file", "line")


def _names(manifest: ExportManifest, split: str, part: str) -> tuple[str, str, str]:
    """Of the ids, the documents and the mask. Those of an SFT pack are the names that open-instruct gives."""
    stem = f"{split}/token_ids_part_{part}" if manifest.masked else f"{split}/part_{part}"
    return f"{stem}.npy", f"{stem}.csv.gz", f"{split}/labels_mask_part_{part}.npy"


def _parts(split: DocumentRange, folder: Path) -> Iterator[tuple[DocumentRange, list[Path]]]:
    for number, part in enumerate(split.divide(PART_TOKENS)):
        yield part, [folder / name for name in _names(split.manifest, split.split, f"{number:04}")]


def write(job: Job[Any], split: DocumentRange, folder: Path) -> None:
    dtype, masked = split.manifest.dtype, split.manifest.masked
    (folder / split.split).mkdir()
    writer = FileWriter(job, split.tokens * (dtype.itemsize + masked))
    with ThreadPoolExecutor(1) as background:
        for part, (ids, documents, mask) in _parts(split, folder):
            listing = background.submit(_write_documents, part, documents)
            writer.write(ids, b"", part.ids(), dtype)
            if masked:
                writer.write(mask, b"", part.mask(), np.dtype(np.uint8))
            listing.result()


def _write_documents(part: DocumentRange, path: Path) -> None:
    number = part.rows.start
    with gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) as file:
        for edges, origins in zip(part.edges(), part.index("file", "row"), strict=True):
            columns = [
                to_arrow(edges[:-1]),
                to_arrow(edges[1:]),
                to_arrow(np.arange(number, number + len(origins))),
                _on_one_line(origins["file"]),
                to_arrow(to_numpy(origins["row"]) + 1),
            ]
            options = pyarrow.csv.WriteOptions(include_header=False)
            pyarrow.csv.write_csv(pa.record_batch(columns, names=COLUMNS), file, options)
            number += len(origins)


def _on_one_line(names: pa.Array) -> pa.Array:
    """The reader takes the CSV line by line."""
    return pc.replace_substring(pc.replace_substring(names, "\n", " "), "\r", " ")


def read_back(_job: Job[Any], split: DocumentRange, folder: Path) -> None:
    for part, (ids, documents, mask) in _parts(split, folder):
        require_same(ids.name, "token", [raw_values(ids, split.manifest.dtype)], part.ids())
        if split.manifest.masked:
            require_same(mask.name, "mask value", [raw_values(mask, np.uint8)], part.mask())
        starts, ends = (edges[:-1] for edges in part.edges()), (edges[1:] for edges in part.edges())
        for name, expected in (("start", starts), ("end", ends)):
            batches = pyarrow.csv.open_csv(
                documents,
                pyarrow.csv.ReadOptions(column_names=COLUMNS),
                convert_options=pyarrow.csv.ConvertOptions(include_columns=[name]),
            )
            require_same(documents.name, name, (to_numpy(batch[name]) for batch in batches), expected)


def pitfall(split: DocumentRange) -> str | None:
    opens_with_eos = split.manifest.bos_token_id == split.manifest.eos_token_id
    if split.manifest.masked or not (opens_with_eos or split.stream().manifest["sources_with_special_tokens"]):
        return None
    found = sum(int(np.count_nonzero(ids == split.manifest.eos_token_id)) for ids in blocks(split.ids(), COMPARE_ITEMS))
    if found == len(split.rows):
        return None
    return (
        f"{split.split} has {found - len(split.rows):,} EOS tokens inside documents, where OLMo-core would see "
        "a document end. Leave `generate_doc_lengths` off; with a packed dataset, set `use_array_if_local=False`."
    )


def config(manifest: ExportManifest, folders: ConfigPaths) -> list[str]:
    kind = "NumpyPaddedFSLDatasetConfig" if manifest.masked else "NumpyFSLDatasetConfig"
    ids = (
        f"vocab_size={manifest.vocab_size}, eos_token_id={manifest.eos_token_id}, pad_token_id={manifest.pad_token_id}"
    )
    tokens, _, masks = (f"{glob.escape(folders.export)}/{name}" for name in _names(manifest, "train", "*"))
    from_the_index = [
        "# Each conversation is an instance, as OLMo-core would part a packed one at every EOS.",
        "os.environ['OLMO_DATA_PREP_USE_ARRAY_IF_LOCAL'] = 'false'  # their ends come from the .csv.gz",
    ]
    return [
        *(["import os"] if manifest.masked else []),
        "from glob import glob",
        "",
        f"from olmo_core.data import NumpyDatasetDType, {kind}, TokenizerConfig",
        "",
        *(from_the_index if manifest.masked else []),
        f"dataset_config = {kind}(",
        f"    paths=sorted(glob({tokens!r})),",
        *([f"    label_mask_paths=sorted(glob({masks!r})),"] if manifest.masked else []),
        f"    sequence_length={manifest.sequence_length},",
        f"    dtype=NumpyDatasetDType.{manifest.dtype.name},",
        f"    tokenizer=TokenizerConfig({ids}),",
        f"    work_dir='olmo-work-{manifest.version}',  # its cache goes by file names and sizes, not by contents",
        ")",
        *manifest.held_out_note,
    ]


LAYOUT = Layout(write, read_back, config, pitfall)
