"""One sample of a rollout file."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from enum import StrEnum
from types import SimpleNamespace
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array

_OPTIONAL = (
    "group_index rollout_id label reward loss_mask rollout_log_probs teacher_log_probs opd_reverse_kl train_metadata "
    "rollout_routed_experts rollout_indexer_topk multimodal_inputs multimodal_train_inputs generate_function_path "
    "routing_key adapter reward_spec rollout_sampling_mask rollout_topk_token_ids rollout_topk_log_probs"
)
_DEFAULTS = dict.fromkeys(_OPTIONAL.split()) | {
    "prompt": "",
    "response": "",
    "response_length": 0,
    "remove_sample": False,
    "non_generation_time": 0.0,
}


class Status(StrEnum):
    PENDING = "pending"
    COMPLETED = "completed"
    TRUNCATED = "truncated"
    ABORTED = "aborted"
    FAILED = "failed"


class Sample(SimpleNamespace):
    """The saved keys as attributes, unknown ones too. A known key that is absent has its writer's default."""


def sample_of(saved: Mapping[str, Any]) -> Sample:
    if saved.get("index") is None:
        raise ValueError("a sample has no `index` to join it by")
    empty: dict[str, Any] = {"tokens": [], "weight_versions": [], "metadata": {}}
    typed = {"index": int(saved["index"]), "status": Status(saved["status"])}
    return Sample(**{**_DEFAULTS, **empty, "spec_info": {}, "prefix_cache_info": {}, **saved, **typed})


def ids_of(sample: Sample) -> Array:
    """The tokens, as int64. `struct` converts a list twice as fast as NumPy does."""
    if isinstance(sample.tokens, list):
        return np.frombuffer(struct.pack(f"{len(sample.tokens)}q", *sample.tokens), np.int64)
    return np.asarray(sample.tokens, np.int64)


def whole_mask(sample: Sample) -> Array | None:
    """Which tokens of the whole sequence are trained on, or None if the sample's lengths contradict each other."""
    mask = np.zeros(len(sample.tokens), bool)
    prompt_length = len(mask) - sample.response_length
    own = sample.loss_mask
    if not 0 <= prompt_length <= len(mask) or (own is not None and len(own) != sample.response_length):
        return None
    mask[prompt_length:] = True if own is None else np.asarray(own) > 0
    mask[:1] = False  # Nothing predicts the first token.
    return mask


def numeric_reward(sample: Sample) -> float | None:
    return float(sample.reward) if isinstance(sample.reward, int | float) else None


def own_rewards(sample: Sample) -> list[float]:
    """What the sample's raw reward may be: its metadata's, its reward, or any number of a reward that is a dict."""
    override = sample.metadata.get("raw_reward") if isinstance(sample.metadata, dict) else None
    rewards = sample.reward.values() if isinstance(sample.reward, dict) else [sample.reward]
    return [float(value) for value in (override, *rewards) if isinstance(value, int | float | np.integer | np.floating)]


def weight_versions(sample: Sample) -> list[str]:
    """The versions that generated the sample, in order, from any of the shapes that they are saved in."""
    return list(_versions_in(sample.weight_versions))


def _versions_in(saved: object) -> Iterator[str]:
    if isinstance(saved, dict):
        yield from _versions_in(saved["version"] if "version" in saved else saved.get("spans"))
    elif isinstance(saved, list | tuple):
        for item in saved:
            yield from _versions_in(item)
    elif saved is not None:
        yield str(saved)
