"""What is noted of each sample beside its summary, for the checks and for choosing samples to train on."""

from __future__ import annotations

import re

import msgspec
import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, strings
from corpus_assets.rollouts.format import Row
from corpus_assets.rollouts.join import JoinedStep
from corpus_assets.rollouts.samples import Sample, Status, own_rewards, whole_mask
from corpus_assets.sources.conversations import BadRow, split_key
from corpus_assets.sources.conversations.cells import Cells
from corpus_assets.sources.conversations.rows import to_conversation
from corpus_assets.sources.splits import hash_keys

# A run that applies the chat template itself saves the prompt as a string. What opens and closes a user's turn:
_USER_TURNS = (
    ("<|im_start|>user\n", "<|im_end|>"),  # ChatML
    ("<|start_header_id|>user<|end_header_id|>", "<|eot_id|>"),  # Llama 3
    ("<start_of_turn>user\n", "<end_of_turn>"),  # Gemma
    ("<｜User｜>", "<｜Assistant｜>"),  # DeepSeek
    ("<|start|>user<|message|>", "<|end|>"),  # gpt-oss
    ("<|im_user|>user<|im_middle|>", "<|im_end|>"),  # Kimi
    ("<|user|>", "<|"),  # GLM, Phi-3
)


def evidence_rows(step: JoinedStep) -> list[Row]:
    keys = [re.sub("[\ud800-\udfff]", "\ufffd", prompt_key(sample.prompt)) for sample in step.samples]
    key_hashes, buckets = hash_keys(strings(keys))
    rows = []
    for sample, key, ids, key_hash, bucket in zip(step.samples, step.keys, step.ids, key_hashes, buckets, strict=True):
        train = step.train_rows.get(key)
        rows.append(
            {
                "episode": sample.index if sample.rollout_id is None else int(sample.rollout_id),
                "copies": train.copies if train else 0,
                "disagreement": train.disagreement if train else None,
                "own_rewards": own_rewards(sample),
                "key_hash": key_hash,
                "key_bucket": bucket,
                **_fitness(sample, ids, step.evaluation),
            }
        )
    return rows


def prompt_key(prompt: object) -> str:
    """The first user turn, so that a prompt falls in the split that it has in a conversation source."""
    if isinstance(prompt, str):
        found = [(at, opening, closing) for opening, closing in _USER_TURNS if (at := prompt.find(opening)) >= 0]
        if not found:
            return prompt
        at, opening, closing = min(found)
        return prompt[at + len(opening) :].partition(closing)[0]
    try:
        conversation = to_conversation(Cells({"prompt": prompt}, {"messages": ["prompt"]}))
    except BadRow:  # A turn may hold an image, for example.
        conversation = None
    return split_key(conversation) if conversation else _any_json(prompt)


def _any_json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=lambda unknown: type(unknown).__name__, order="deterministic").decode()


def _fitness(sample: Sample, ids: Array, evaluation: bool) -> Row:
    """Why no reward makes the sample fit to train on, or else the hash of what would be trained on."""
    if evaluation:
        return {"unfit": "evaluation"}
    if sample.remove_sample:
        return {"unfit": "removed"}
    if sample.status is not Status.COMPLETED:
        return {"unfit": "not_completed"}
    if _has_media(sample.multimodal_inputs) or _has_media(sample.multimodal_train_inputs):
        return {"unfit": "multimodal"}
    mask = whole_mask(sample)
    if mask is None or not len(mask):
        return {"unfit": "bad_row"}
    digest = xxhash.xxh3_128(ids.tobytes())
    digest.update(np.packbits(mask).tobytes())
    return dict(zip(("text_hash", "text_hash_low"), divmod(digest.intdigest(), 1 << 64), strict=True))


def _has_media(inputs: object) -> bool:
    """A text-only sample of a multimodal run has the keys, with nothing under them."""
    values = inputs.values() if isinstance(inputs, dict) else [inputs]
    return any(value is not None and not (isinstance(value, list) and not value) for value in values)
