"""The export of a preference pack: Parquet files, and the lines with which TRL trains on their ids as they are."""

from __future__ import annotations

import glob
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Stage, Stats, check
from corpus_assets.exports.format import TRAINER_CONFIG
from corpus_assets.exports.settings import PreferenceExport
from corpus_assets.exports.views import as_preview, show, version_paths
from corpus_assets.preferences.format import map_examples
from corpus_assets.sources.format import SPLITS
from corpus_assets.tokenizer.checks import tokenizer_is_published

# TRL has no setting for ids that are ready, and would tokenize the text again, special tokens' spellings included.
_TRAINERS = {
    "pairs": """\
class Trainer(trl.DPOTrainer):  # give it trl.DPOConfig(max_length=None)
    def _prepare_dataset(self, dataset, *_):
        return dataset""",
    "labelled": """\
class Trainer(trl.KTOTrainer):  # give it trl.KTOConfig(max_length=None)
    def _prepare_dataset(self, dataset, _tokenizer, args, _name):
        def mismatched(ids):  # KTO estimates its KL term from the other answers of a batch.
            return {'KL_completion_ids': ids[-1:] + ids[:-1]}

        size = args.per_device_train_batch_size
        return dataset.map(mismatched, input_columns='completion_ids', batched=True, batch_size=size)""",
}


def build(job: Job[PreferenceExport], folder: Path) -> Stats:
    source = job.input(job.settings.input)
    splits = {name: size for name, size in source.manifest.stats["splits"].items() if size["documents"]}
    for split in splits:
        table = map_examples(source.folder, split)
        with pq.ParquetWriter(folder / f"{split}-00000.parquet", table.schema, compression="zstd") as file:
            for batch in table.to_batches():
                file.write_batch(batch)
    stats = {"format": "parquet", "splits": splits} | {key: source.manifest.stats[key] for key in ("shape", "tokens")}
    tokenizer = dict(job.recipe.assets[source.name])["tokenizer"]
    (folder / TRAINER_CONFIG).write_text(_lines(stats, ".", f"../{tokenizer}") + "\n", "utf-8")
    return stats


def _lines(stats: Stats, export: str, tokenizer: str) -> str:
    files = {split: f"{glob.escape(export)}/{split}-*.parquet" for split in SPLITS if split in stats["splits"]}
    return (
        f"import trl\nfrom datasets import load_dataset\n\ndataset = load_dataset('parquet', data_files={files!r})\n"
        f"tokenizer_folder = {tokenizer!r}\n\n\n{_TRAINERS[stats['shape']]}"
    )


def config_text(job: Job[PreferenceExport], asset: Asset) -> str:
    paths = version_paths(job, asset, dict(job.recipe.assets[job.settings.input])["tokenizer"])
    return _lines(asset.manifest.stats, paths.export, paths.tokenizer)


@check()
def export_equals_input(job: Job[PreferenceExport], asset: Asset) -> str:
    """The files, read back, hold every example of the pack, id for id and in order."""
    count = 0
    for split in SPLITS:
        table, done = map_examples(job.input(job.settings.input).folder, split), 0
        for path in sorted(asset.folder.glob(f"{split}-*.parquet")):
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches(1024):
                    if not pa.table(batch).equals(table.slice(done, len(batch))):
                        raise CheckFailed(f"{path.name} differs from the pack in the rows from {done:,}.")
                    done += len(batch)
        if done != len(table):
            raise CheckFailed(f"{split} has {done:,} examples, and the pack {len(table):,}.")
        count += done
    return f"{count:,} examples."


CHECKS = [export_equals_input, tokenizer_is_published]
STAGE = Stage(
    version=1,
    build=build,
    has_outside_readers=True,
    preview=lambda job, asset: as_preview(config_text(job, asset)),
    show=show,
    advice=lambda job, asset: f"lines for the trainer, also in {TRAINER_CONFIG}:\n{config_text(job, asset)}",
)
