"""Writes made-up RL dumps in the formats of miles and slime, for the demo, the tests and the benchmark.

No model is run: rewards and per-token values are seeded random numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

Saved = dict[str, Any]
COMPUTED = ("log_probs", "ref_log_probs", "entropy", "ref_entropy", "advantages", "returns")
PER_TOKEN = ("rollout_log_probs", *COMPUTED)


@dataclass(frozen=True)
class Ranks:
    """How training is spread over ranks, and what their files record."""

    data: int = 2
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    qkv_format: str = "thd"
    records_cp_rank: bool = True  # older dumps do not
    slime: bool = False  # one file a step


def sample(index: int, group: int | None, prompt_ids: list[int], response_ids: list[int], **keys: Any) -> Saved:
    rng = np.random.default_rng([index, len(response_ids)])
    return {
        "group_index": group,
        "index": index,
        "rollout_id": None,
        "prompt": f"Prompt {group}",
        "tokens": prompt_ids + response_ids,
        "response": "",
        "response_length": len(response_ids),
        "label": None,
        "reward": 0.0,
        "loss_mask": None,
        "weight_versions": [],
        "rollout_log_probs": (-rng.random(len(response_ids))).tolist(),
        "remove_sample": False,
        "status": "completed",
        "metadata": {},
        "non_generation_time": 0.0,
        "spec_info": {"spec_accept_token_num": 0, "spec_draft_token_num": 0},
        "prefix_cache_info": {"cached_tokens": 0, "total_prompt_tokens": 0},
    } | keys


def random_samples(
    step: int, groups: int = 4, group_size: int = 2, max_tokens: int = 32, vocab_size: int = 150_000
) -> list[Saved]:
    """Every sample has a reward of its own, so that one given to another sample shows."""
    rng = np.random.default_rng(step)
    samples = []
    for group in range(step * groups, (step + 1) * groups):
        prompt = rng.integers(vocab_size, size=rng.integers(1, max_tokens // 8 + 1)).tolist()
        for index in range(group * group_size, (group + 1) * group_size):
            response = rng.integers(vocab_size, size=rng.integers(2, max_tokens - len(prompt) + 1)).tolist()
            samples.append(sample(index, group, prompt, response, reward=rng.random(), weight_versions=[str(step)]))
    return samples


def text_sample(tokenizer: Tokenizer, index: int, group: int, question: str, answer: str, **keys: Any) -> Saved:
    """An exchange in ChatML."""
    texts = (f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n", f"{answer}<|im_end|>")
    prompt, response = (tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
    texts_saved = {"prompt": [{"role": "user", "content": question}], "response": texts[1]}
    return sample(index, group, prompt, response, **texts_saved | keys)


def write_rollout(folder: Path, step: int, samples: Sequence[Saved], *, evaluation: bool = False) -> Path:
    saved = {"rollout_id": step, "metadata": {}, "samples": list(samples)}
    return _save(saved, folder / f"rollout_data/{'eval_' * evaluation}{step}.pt")


def write_step(folder: Path, step: int, samples: Sequence[Saved], ranks: Ranks | None = None) -> list[Saved]:
    """The rollout file and the train files. Returns each sample's train columns, unsliced."""
    ranks = ranks or Ranks()
    write_rollout(folder, step, samples)
    rng = np.random.default_rng([step, 1])
    rows = [_train_row(saved, reward, rng) for saved, reward in zip(samples, _normalised(samples), strict=True)]
    raw = [saved["metadata"].get("raw_reward", _reward(saved)) for saved in samples]
    partitions = [part.tolist() for part in np.array_split(rng.permutation(len(rows)), ranks.data)]
    for name, saved in (_slime_file if ranks.slime else _rank_files)(rows, raw, partitions, ranks):
        _save({"rollout_id": step, **saved}, folder / f"train_data/{step}{name}.pt")
    return rows


def write_demo(folder: Path, exchanges: Sequence[tuple[str, str]], tokenizer: Tokenizer, steps: int = 12) -> None:
    """A run that gets better at giving each question's answer, for reward 1, rather than a part of it, for 0.

    `tokenizer` must have ChatML's special tokens. It is saved in the dump.
    """
    rng = np.random.default_rng(0)
    prompts, group_size = min(24, len(exchanges) // steps), 4
    for step in range(steps):
        samples = []
        for group in range(step * prompts, (step + 1) * prompts):
            question, answer = exchanges[group]
            for index in range(group * group_size, (group + 1) * group_size):
                right = rng.random() < 0.25 + 0.5 * step / steps
                said = answer if right else answer[: rng.integers(len(answer))]
                keys = {"reward": float(right), "weight_versions": [str(step)]}
                samples.append(text_sample(tokenizer, index, group, question, said, **keys))
        write_step(folder, step, samples, Ranks(context=2))
    (folder / "tokenizer").mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))


def _save(saved: Saved, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(saved, path)
    return path


def _reward(saved: Saved) -> float:
    reward = saved["reward"]
    return float(next(iter(reward.values())) if isinstance(reward, dict) else reward or 0)


def _normalised(samples: Sequence[Saved]) -> list[float]:
    """GRPO: less the group's mean, over its standard deviation."""
    rewards = np.array([_reward(saved) for saved in samples], np.float32)
    labels = np.array([saved["group_index"] for saved in samples])
    for group in set(labels):
        centred = rewards[labels == group] - rewards[labels == group].mean()
        rewards[labels == group] = centred / (centred.std(ddof=1) + 1e-6) if centred.std() else centred
    return rewards.tolist()


def _train_row(saved: Saved, reward: float, rng: np.random.Generator) -> Saved:
    length = saved["response_length"]
    mask = torch.tensor([1] * length if saved["loss_mask"] is None else saved["loss_mask"], dtype=torch.int32)
    sampled = torch.tensor(saved["rollout_log_probs"], dtype=torch.float32)
    computed = {name: torch.from_numpy(rng.random(length, np.float32)) for name in COMPUTED}
    return computed | {
        "log_probs": sampled - computed["log_probs"] / 20,
        "rollout_log_probs": sampled,
        "sample_indices": saved["index"],
        "response_lengths": length,
        "total_lengths": len(saved["tokens"]),
        "tokens": torch.tensor(saved["tokens"], dtype=torch.int64),
        "loss_masks": mask * (not saved["remove_sample"]),
        "rewards": reward,
        "truncated": int(saved["status"] == "truncated"),
    }


def _rank_files(
    rows: list[Saved], raw: list[float], partitions: list[list[int]], ranks: Ranks
) -> Iterator[tuple[str, Saved]]:
    places = product(range(ranks.pipeline), partitions, range(ranks.context), range(ranks.tensor))
    for rank, (stage, partition, cp_rank, _) in enumerate(places):
        padded = 3 + max((rows[position]["total_lengths"] for position in partition), default=0)
        padding = {"max_seq_lens": padded} if ranks.qkv_format == "bshd" else {}
        held = [_sliced(rows[position] | padding, cp_rank, ranks.context) for position in partition]
        # Only the last pipeline stage has logits.
        names = [name for name in rows[0] | padding if stage == ranks.pipeline - 1 or name not in COMPUTED]
        data = {name: [row[name] for row in held] for name in names} | {"raw_reward": raw, "num_microbatches": [1]}
        layout = {"cp_rank": cp_rank, "cp_size": ranks.context, "qkv_format": ranks.qkv_format}
        yield f"_{rank}", {"rank": rank, "rollout_data": data, **(layout if ranks.records_cp_rank else {})}


def _sliced(row: Saved, cp_rank: int, cp_size: int) -> Saved:
    """Position by position, where the reader works with ranges, so that each tests the other."""
    if cp_size == 1:
        return row
    total, length = row["total_lengths"], row["response_lengths"]
    chunk = -(-row.get("max_seq_lens", total) // (2 * cp_size))
    chunks = (total - length - 1 + torch.arange(length)) // chunk
    held = (chunks == cp_rank) | (chunks == 2 * cp_size - 1 - cp_rank)
    return row | {name: row[name][held] for name in PER_TOKEN}


def _slime_file(
    rows: list[Saved], raw: list[float], partitions: list[list[int]], ranks: Ranks
) -> Iterator[tuple[str, Saved]]:
    owners = {position: number for number, partition in enumerate(partitions) for position in partition}
    entries = [
        {"data_parallel_rank": owners[position], "sample_index": row["sample_indices"], "rollout_position": position}
        | {name: value for name, value in row.items() if name != "sample_indices"}
        for position, row in enumerate(rows)
    ]
    shards = [
        {"rank": number * ranks.tensor * ranks.context, "data_parallel_rank": number, "partition": partition}
        for number, partition in enumerate(partitions)
    ]
    yield "", {"format_version": 2, "rank": 0, "samples": entries, "dp_shards": shards, "raw_reward": raw}
