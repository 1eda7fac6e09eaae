import gzip
import os
import shlex
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.exports.build import STAGE
from corpus_assets.exports.documents import splits_of
from corpus_assets.exports.format import read_export_manifest
from corpus_assets.exports.layouts import LAYOUTS
from corpus_assets_tests.exports.expected import config_lines

EXPORTS = [*LAYOUTS, "sft_olmo", "sft_parquet", "sft_rows"]


def test_exports_have_the_same_bytes_in_another_folder(built, copy):
    assert {outcome.status for outcome in copy.build().values()} == {"reused"}
    for name in EXPORTS:
        shutil.rmtree(copy.output / name)
    outcomes = copy.build()
    assert [outcomes[name].sha256 for name in EXPORTS] == [
        built.json(f"{name}/asset.json")["sha256"] for name in EXPORTS
    ]


def test_config_lines_name_files_that_exist(built):
    job, asset = built.engine().as_published("megatron")
    printed = config_lines(built, "megatron")
    assert printed in STAGE.advice(job, asset)
    assert printed in STAGE.preview(job, asset)["trainer_config"]
    for lines, start in (
        (printed, Path("/")),
        ((asset.folder / "trainer_config.txt").read_text(), asset.folder),
    ):
        words = shlex.split(lines.replace("\\\n", " "), comments=True)
        flags = dict(zip(words[::2], words[1::2], strict=True))
        assert all((start / f"{flags[f'--{split}-data-path']}.idx").exists() for split in ("train", "valid", "test"))
        assert (start / flags["--tokenizer-model"] / "tokenizer.json").exists()

    nanotron = yaml.safe_load(config_lines(built, "nanotron"))
    assert nanotron["data_stages"][0]["data"]["dataset"]["dataset_folder"] == [
        str(built.output / ".versions/nanotron" / built.json("nanotron/asset.json")["sha256"][:12] / "train")
    ]
    assert (built.root / nanotron["tokenizer"]["tokenizer_name_or_path"] / "tokenizer_config.json").exists()


@pytest.mark.slow
def test_the_terminal_shows_the_config_lines(copy):
    assert config_lines(copy, "megatron") in copy.cli("build", "megatron").stderr


def test_show_gives_the_inputs_record(built):
    shown = STAGE.show(*built.engine().as_published("olmo"), "validation", 2)
    assert shown.spans[0][0].startswith(f"0.{shown.facts['row']} ")


def test_the_tokenizer_that_nanotron_loads(copy, tmp_path):
    def name(output):
        copy.build("nanotron")
        return (output / "nanotron/train/train.ds.metadata").read_text().split("|")[0]

    moved = shutil.move(copy.output, tmp_path / "elsewhere")
    copy.write("recipe.yaml", f"{copy.path.read_text()}output: {moved}\n")
    assert name(moved).startswith("./.versions/bpe/")
    assert "start it in the output folder" in config_lines(copy, "nanotron")
    copy.edit("nanotron", tokenizer_name="team/bpe")
    assert name(moved) == "team/bpe"
    copy.edit("nanotron", tokenizer_name="a|b")
    assert "cannot record the tokenizer 'a|b'" in copy.error("nanotron")


def test_a_hub_tokenizer_goes_by_its_hub_id_and_gpt2_suits_llmc(project):
    project.jsonl("web.jsonl", ["one", "two"])
    project.recipe(
        web={"kind": "source", "files": "web.jsonl", "split": "train"},
        tok={"kind": "tokenizer", "pretrained": "gpt2"},
        shards={"kind": "token_shards", "sources": "web", "tokenizer": "tok"},
        **{name: {"kind": "export", "input": "shards", "format": name} for name in ("nanotron", "llmc")},
    )
    assert project.build()["llmc"].checks["suits_trainer"].passed
    assert (project.output / "nanotron/train/train.ds.metadata").read_text() == "gpt2|2\n4\n4.00 T"


def test_an_eos_inside_documents_is_a_warning_for_olmo(copy):
    eos = copy.json("bpe/tokenizer_config.json")["eos_token"]
    copy.jsonl("raw/web.jsonl", [f"one{eos}two", "three"])
    copy.edit("web", allow_special_tokens=True, validation=0, test=0)
    assert "1 EOS tokens inside documents" in copy.build("olmo")["olmo"].checks["suits_trainer"].message


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *[
            ({"input": "sft", "format": name}, f"{name} reads no loss mask")
            for name in ("megatron", "nanotron", "llmc")
        ],
        ({"unpacked": True}, "`format: parquet` only"),
        ({"tokenizer_name": "gpt2"}, "`format: nanotron` only"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_any_work(copy, fields, message):
    copy.edit("megatron", **fields)
    with pytest.raises(RecipeError, match=message):
        copy.engine()


@pytest.mark.parametrize("name", ["megatron", "parquet"])
def test_a_document_too_long_for_int32_is_refused(built, name, tmp_path):
    job, asset = built.engine().as_published(name)
    pq.write_table(pa.table({"start": [0], "length": [2**31]}), tmp_path / "train.documents.parquet")
    split = next(splits_of(read_export_manifest(asset.folder), tmp_path))
    with pytest.raises(CorpusError, match="stores document lengths as int32"):
        LAYOUTS[name].write(job, split, tmp_path)


def flip(offset):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[offset] ^= 1
        path.write_bytes(data)

    return damage


def shorten(path):
    os.truncate(path, path.stat().st_size - 2)


def drop_last_line(path):
    path.write_bytes(gzip.compress(b"".join(gzip.decompress(path.read_bytes()).splitlines(True)[:-1])))


def edit_row(column, change):
    def damage(path):
        table = pq.read_table(path)
        rows = table.to_pylist()
        rows[0][column] = change(rows[0][column])
        pq.write_table(pa.Table.from_pylist(rows, table.schema), path)

    return damage


DAMAGE = [
    ("megatron/train-*.bin", flip(20), "token 10 "),
    ("megatron/test-*.bin", shorten, "token"),
    ("megatron/train-*.idx", flip(17), "header"),
    ("megatron/train-*.idx", flip(38), "length 1 "),
    ("megatron/train-*.idx", flip(-8), "document"),
    ("nanotron/validation/*.ds", flip(0), "token 0 "),
    ("nanotron/train/*.index", flip(8), "document end 1 "),
    ("nanotron/train/*.metadata", flip(4), "states"),
    ("llmc/train-*.bin", flip(1024), "token 0 "),
    ("llmc/train-*.bin", flip(0), "header"),
    ("llmc/train-*.bin", shorten, "header says"),
    ("olmo/train/*.npy", flip(2), "token 1 "),
    ("olmo/train/*.csv.gz", drop_last_line, "start"),
    ("sft_olmo/train/labels_mask*", flip(3), "mask value 3 "),
    ("parquet/train-*", edit_row("input_ids", lambda ids: [ids[0] + 1, *ids[1:]]), "token 0 "),
    ("parquet/train-*", edit_row("labels", lambda ids: [ids[0] + 1, *ids[1:]]), "label 0 "),
    ("parquet/train-*", edit_row("labels", lambda ids: ids[1:]), "start of labels in row 1 "),
    ("sft_parquet/train-*", edit_row("labels", lambda ids: [3, *ids[1:]]), "label 0 "),
    ("sft_parquet/train-*", edit_row("seq_lengths", lambda sizes: [sizes[0] + 1, *sizes[1:]]), "length 0 "),
    ("sft_rows/train-*", edit_row("attention_mask", lambda ones: [0, *ones[1:]]), "attention value 0 "),
]


@pytest.mark.parametrize(("pattern", "damage", "message"), DAMAGE)
def test_damage_fails_the_read_back(copy, pattern, damage, message):
    [path] = copy.output.glob(pattern)
    damage(path)
    assert message in copy.failed_checks(pattern.split("/")[0])["reads_back"]
