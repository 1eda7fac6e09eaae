"""One sample's tokens beside its loss mask and log-probabilities, which is what people open a dump to see."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Shown
from corpus_assets.rollouts.format import Row, read_dump, read_numbers
from corpus_assets.rollouts.join import JoinedStep, join_step
from corpus_assets.rollouts.layout import Step, all_steps
from corpus_assets.rollouts.samples import whole_mask
from corpus_assets.sources.files.handles import handles_for

SHOWN_BEFORE, SHOWN_TOKENS = 16, 256  # of the prompt's end, and of the response
_LOG_PROBS = ("rollout_log_prob", "train_log_prob", "log_prob_diff")


def dump_tokenizer(folder: Path) -> Tokenizer | None:
    path = folder / "tokenizer/tokenizer.json"
    return Tokenizer.from_file(str(path)) if path.is_file() else None


def token_rows(step: JoinedStep, number: int, window: slice, tokenizer: Tokenizer | None) -> list[Row]:
    """A row for each token of the step's sample at this place. Only the response's have log-probabilities."""
    sample, ids, train = step.samples[number], step.ids[number], step.train_rows.get(step.keys[number])
    if (mask := whole_mask(sample)) is None:
        raise CorpusError(f"The tokens, response and loss mask of sample {sample.index} differ in length.")

    def per_token(*candidates: Any) -> np.ndarray:
        values = np.full(len(ids), np.nan)
        for found in candidates:
            if found is not None and len(found) == sample.response_length:
                values[len(ids) - sample.response_length :] = found
                break
        return values

    aligned = train if train and not train.alignment_failed else None
    rollout = per_token(aligned and aligned.rollout_log_probs, sample.rollout_log_probs)
    training = per_token(aligned and aligned.log_probs)
    if train and train.loss_mask is not None and len(train.loss_mask) == sample.response_length:
        mask = per_token(train.loss_mask) > 0  # The trainer may have masked more than the rollout did.
    return [
        {
            "position": position,
            "token_id": int(ids[position]),
            "text": tokenizer.decode([int(ids[position])], skip_special_tokens=False) if tokenizer else None,
            "trained": bool(mask[position]),
            "rollout_log_prob": rollout[position],
            "train_log_prob": training[position],
            "log_prob_diff": training[position] - rollout[position],
        }
        for position in range(len(ids))[window]
    ]


def show(job: Job[Any], asset: Asset, _split: str, index: int) -> Shown:
    """`index` is a row of samples.parquet."""
    samples = read_numbers(asset.folder, "samples", "rollout_id", "evaluation")
    if index >= len(samples["rollout_id"]):
        raise RecipeError(f"{asset.name} has {len(samples['rollout_id']):,} samples, from 0; there is no {index}.")
    wanted = Step(bool(samples["evaluation"][index]), int(samples["rollout_id"][index]))
    first = 0
    for file in read_dump(asset.folder).files:
        if index < first + file.samples:
            handles_for(job, {file.name: file.sha256})  # It refuses a file that has changed since the build.
            break
        first += file.samples
    folder = job.recipe.resolve(job.settings.path)
    step = join_step(folder, next(files for files in all_steps(folder) if files.step == wanted))
    sample = step.samples[index - first]
    start = len(sample.tokens) - sample.response_length
    window = slice(max(0, start - SHOWN_BEFORE), start + SHOWN_TOKENS)
    spans = [(f"{'position':>8} {'id':>7} {'rollout':>8} {'train':>8} {'diff':>8}  token", False)]
    for row in token_rows(step, index - first, window, dump_tokenizer(folder)):
        numbers = " ".join(f"{'':8}" if np.isnan(row[name]) else f"{row[name]:8.4f}" for name in _LOG_PROBS)
        text = "?" if row["text"] is None else repr(row["text"])
        spans += [(f"\n{row['position']:8} {row['token_id']:7} {numbers}  ", False), (text, row["trained"])]
    facts = {"rollout_id": wanted.rollout_id, "sample_index": sample.index, "tokens": len(sample.tokens)}
    return Shown({key: str(value) for key, value in (facts | {"reward": sample.reward}).items()}, spans)
