"""A classifier's label and score for each row. A transformers model runs as a feature bank's encoder does."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.banks.model.batching import Batch, equal_length_batches, padded_batches, run_batches
from corpus_assets.banks.model.pipeline import model_errors, read_pipeline, require_stock_code
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.core.arrays import Array, strings, to_arrow
from corpus_assets.curation.filter.languages import fasttext_scores, load_fasttext
from corpus_assets.rows.batch import RowBatch

if TYPE_CHECKING:
    from corpus_assets.banks.model.encoder import Encoder

MAX_TOKENS = 512
GPU_WINDOWS = 4  # The rows are tokenized in so many parts, each while the model runs on the one before.


def _signals(labels: list[str], scores: Array) -> dict[str, pa.Array]:
    """One output is a regression. Of two labels, the score is that of the second, and of more that of the likeliest."""
    score = scores[:, -1] if len(labels) <= 2 else scores.max(axis=1)
    signals = {"classifier_score": to_arrow(score.astype(np.float64))}
    if len(labels) > 1:
        signals["classifier_label"] = strings([labels[best] for best in scores.argmax(axis=1).tolist()])
        signals["classifier"] = pa.StructArray.from_arrays(list(map(to_arrow, scores.T.astype(np.float64))), labels)
    return signals


def fasttext_signals(path: Path, batch: RowBatch) -> dict[str, pa.Array]:
    labels = sorted(label.removeprefix("__label__") for label in load_fasttext(path).labels)
    found = (fasttext_scores(path, text) for text in batch.prose().to_pylist())
    signals = _signals(labels, np.array([[scores.get(label, 0.0) for label in labels] for scores in found]))
    # A fastText model's labels have no order, so no one of them is the positive one.
    return (
        signals | {"classifier_score": pc.max_element_wise(*signals["classifier"].flatten())}
        if len(labels) > 1
        else signals
    )


class SequenceClassifier:
    """The model is loaded only if some row has no score yet."""

    def __init__(self, folder: Path, name: str, device: str, cores: int) -> None:
        self._folder, self._name, self._device, self._cores = folder, name, device, cores

    @cached_property
    def _encoder(self) -> Encoder:
        from corpus_assets.banks.model.encoder import Encoder

        require_stock_code(read_pipeline(self._folder), self._name)
        settings = FeatureBank.model_validate(
            {"kind": "feature_bank", "model": self._name, "device": self._device, "max_key_tokens": MAX_TOKENS}
        )
        return Encoder(self._folder, settings, framed=True, classifying=True)

    def _logits(self, texts: list[str]) -> Array:
        encoder = self._encoder
        logits = np.empty((len(texts), encoder.config.num_labels), np.float32)
        # A few hundred rows have too few texts of any one length to fill a GPU, so there they are padded.
        padded = not encoder.on_cpu and encoder.ignores_padding

        def run(rows: Array, ids: list[Array], thread: int) -> None:
            logits[rows] = encoder.logits(ids, thread)

        def tokenize(rows: Array) -> list[Batch[None]]:
            ids = encoder.tokenize([texts[row] for row in rows], "")
            batches = (padded_batches if padded else equal_length_batches)(ids, encoder.batch_tokens)
            return [partial(run, rows[members], [ids[member] for member in members]) for members in batches]

        longest_first = np.argsort([-len(text) for text in texts], kind="stable")
        windows = np.array_split(longest_first, min(len(texts), GPU_WINDOWS if padded else 1))
        run_batches(encoder, self._cores, windows, tokenize)
        return logits

    def __call__(self, batch: RowBatch) -> dict[str, pa.Array]:
        texts = batch.prose().to_pylist()
        with model_errors(f"`classifier: {self._name}`", if_out_of_memory="Free the device, or set `device: cpu`."):
            logits, config = self._logits(texts), self._encoder.config
        if config.problem_type == "multi_label_classification":
            logits = 1 / (1 + np.exp(-logits))
        elif config.num_labels > 1 and config.problem_type != "regression":
            logits = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return _signals([str(config.id2label[number]) for number in range(config.num_labels)], logits)
