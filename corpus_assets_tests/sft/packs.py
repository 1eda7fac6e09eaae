"""Projects with an SFT pack, tokenizers to build them with, and a reader that is not the package's own."""

import json
from functools import cache

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from corpus_assets_tests.project import documents
from corpus_assets_tests.sft.chats import A, U, chat, tags_in

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@cache
def _trained(design):
    """`bytes` is byte-level BPE; `pieces` is BPE in the manner of SentencePiece, with a token for each byte."""
    if design == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        options = {"special_tokens": [f"<0x{byte:02X}>" for byte in range(256)]}
    tokenizer.train_from_iterator(documents(30), trainers.BpeTrainer(vocab_size=700, show_progress=False, **options))
    return json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})


def tokenizer_for(template, design="bytes", special=(), normalizer=None, **matching):
    """It has the template's markup as special tokens, and a post-processor that adds BOS."""
    tokenizer = Tokenizer.from_str(_trained(design))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_special_tokens(
        [AddedToken(tag, normalized=False, **matching) for tag in [*tags_in(template), *special]]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", tokenizer.token_to_id("<s>"))])
    if normalizer:
        tokenizer.normalizer = getattr(normalizers, normalizer)()
    return tokenizer


def dialogues(count, seed=0):
    texts = iter(documents(6 * count, seed, words=6))
    return [chat(*(role(next(texts)) for role in (U, A) * (1 + n % 3))) for n in range(count)]


def sft_project(project, rows, template=CHATML, tokenizer=None, source=None, **pack):
    """Source `chat`, tokenizer `tok` and pack `sft`, not yet built. Every row is a training row."""
    project.jsonl("raw/chat.jsonl", rows)
    project.write("model/tokenizer.json", (tokenizer or tokenizer_for(template)).to_str())
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    project.write("model/tokenizer_config.json", json.dumps(config))
    project.recipe(
        chat={"kind": "source", "files": "raw", "validation": 0, "test": 0, **(source or {})},
        tok={"kind": "tokenizer", "pretrained": "model"},
        sft={"kind": "sft_pack", "sources": ["chat"], "tokenizer": "tok", **pack},
    )
    return project


def arrays(project, split="train"):
    manifest, folder = project.json("sft/sft_manifest.json"), project.output / "sft"
    dtype = {"little-endian uint16": "<u2", "little-endian uint32": "<u4"}[manifest["dtype"]]
    return np.fromfile(folder / f"{split}.input_ids.bin", dtype), np.fromfile(folder / f"{split}.loss_mask.bin", "u1")


def conversations(project, split="train"):
    """Row number to ids and mask."""
    ids, mask = arrays(project, split)
    parts = {
        d["row"]: slice(d["start"], d["start"] + d["length"]) for d in project.table(f"sft/{split}.documents.parquet")
    }
    return {row: (ids[part], mask[part]) for row, part in sorted(parts.items())}


def built_tokenizer(project):
    return Tokenizer.from_file(str(project.output / "tok/tokenizer.json"))


def targets(project):
    """For each kept row in order, each run of trained ids decoded."""
    tokenizer, found = built_tokenizer(project), []
    for ids, mask in conversations(project).values():
        edges = np.flatnonzero(np.diff(mask, prepend=0, append=0)).reshape(-1, 2)
        found.append([tokenizer.decode(ids[start:stop].tolist(), skip_special_tokens=False) for start, stop in edges])
    return found


def warnings_of(outcome):
    """But for the one that these projects earn by holding nothing out."""
    failed = {name: result.message for name, result in outcome.checks.items() if not result.passed}
    return {name: message for name, message in failed.items() if name != "held_out_splits_have_rows"}
