"""The export stage: describe the input, then have the format's layout write each split."""

from __future__ import annotations

from pathlib import Path

from corpus_assets.core.cache import cache_key
from corpus_assets.core.manifest import read_json, write_json
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.exports.documents import splits_of
from corpus_assets.exports.format import EXPORT_MANIFEST, ExportManifest, SplitSize
from corpus_assets.exports.layouts import LAYOUTS
from corpus_assets.exports.settings import Export
from corpus_assets.exports.views import advice, preview, show, write_trainer_config
from corpus_assets.sft.format import SFT_MANIFEST
from corpus_assets.shards.format import CORPUS_MANIFEST


def build(job: Job[Export], folder: Path) -> Stats:
    manifest = _describe(job)
    for split in splits_of(manifest, job.input(job.settings.input).folder):
        LAYOUTS[manifest.format].write(job, split, folder)
    write_json(folder / EXPORT_MANIFEST, manifest)
    write_trainer_config(folder, manifest)
    return {
        "format": manifest.format,
        "tokens": sum(size.tokens for size in manifest.splits.values()),
        "splits": {
            name: {"documents": size.documents, "tokens": size.tokens} for name, size in manifest.splits.items()
        },
    }


def _describe(job: Job[Export]) -> ExportManifest:
    source = job.input(job.settings.input)
    masked = source.manifest.kind == "sft_pack"
    facts = read_json(source.folder / (SFT_MANIFEST if masked else CORPUS_MANIFEST))
    sizes = {name: SplitSize(split["documents"], split["real_tokens"]) for name, split in facts["splits"].items()}
    return ExportManifest(
        format=job.settings.format,
        input_sha256=source.manifest.sha256,
        input_dtype=facts["dtype"],
        masked=masked,
        packed=masked and facts["packing"] != "none",
        vocab_size=facts["vocab_size"],
        eos_token_id=facts["eos_token_id"],
        pad_token_id=facts["pad_token_id"],
        sequence_length=facts["sequence_length" if masked else "context"],
        tokenizer=_tokenizer_entry(job),
        tokenizer_name=_tokenizer_name(job),
        splits={name: size for name, size in sizes.items() if size.documents},
        unpacked=job.settings.unpacked,
        bos_token_id=facts.get("bos_token_id"),
    )


def _tokenizer_entry(job: Job[Export]) -> str:
    return dict(job.recipe.assets[job.settings.input])["tokenizer"]


def _tokenizer_name(job: Job[Export]) -> str | None:
    """A name that `AutoTokenizer` loads, and that is the same wherever the project lies."""
    if job.settings.format != "nanotron" or job.settings.tokenizer_name:
        return job.settings.tokenizer_name
    recipe, entry = job.recipe, _tokenizer_entry(job)
    fields = dict(recipe.assets[entry])
    as_on_the_hub = fields["pretrained"] and not (fields["revision"] or fields["eos_token"] or fields["special_tokens"])
    if as_on_the_hub and not recipe.resolve(fields["pretrained"]).exists():
        return fields["pretrained"]
    start = recipe.path.parent if recipe.output.is_relative_to(recipe.path.parent) else recipe.output
    # With the leading dot, a trainer that is started elsewhere fails, and never takes the path for a hub id.
    source = job.store.published(job.settings.input)
    sha256 = source.manifest.inputs.get(entry, "") if source else ""
    return f"./{job.store.versions.folder(entry, sha256).relative_to(start).as_posix()}"


def external_inputs(job: Job[Export]) -> dict[str, str]:
    """The export names its tokenizer, and that name can change while the input's bytes do not."""
    return {"the tokenizer's name": cache_key(_tokenizer_entry(job), _tokenizer_name(job))}


STAGE = Stage(
    version=2,
    build=build,
    external_inputs=external_inputs,
    has_outside_readers=True,
    preview=preview,
    show=show,
    advice=advice,
)
