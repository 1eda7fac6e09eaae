"""What keeps a GPU busy, run on the CPU: two devices named `cpu` take the path of two GPUs."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from corpus_assets.banks.model import encoder
from corpus_assets.banks.model.batching import padded_batches, run_batches
from corpus_assets.core.arrays import strings
from corpus_assets.core.errors import CorpusError
from corpus_assets.curation.filter.classifier import SequenceClassifier
from corpus_assets.rows.batch import RowBatch
from corpus_assets_tests.banks.samples import save_model

TEXTS = [" ".join(["word"] * count) for count in (3, 30, 1, 12, 13, 200, 7, 7, 25, 2, 9, 40)]


def test_every_stream_runs_a_batch_while_the_next_window_is_tokenized():
    gpus = SimpleNamespace(on_cpu=False, gpu_streams=4, use_threads=lambda count: None)
    all_at_once, results = threading.Barrier(5, timeout=20), []

    def batch(thread):
        all_at_once.wait()
        return thread

    def tokenize(window):
        if window == "first":
            return [batch] * 4 + [lambda thread: "more"] * 8
        all_at_once.wait()
        return [lambda thread: "last"]

    run_batches(gpus, 2, ["first", "second"], tokenize, results.append)
    assert sorted(map(str, results)) == [*"0123", "last", *["more"] * 8]


def test_padding_counts_towards_a_batchs_tokens():
    ids = [np.zeros(length) for length in (2, 30, 5, 5, 4, 1, 1)]
    assert [members.tolist() for members in padded_batches(ids, 10)] == [[1], [2, 3], [4, 0], [5, 6]]


def save_classifier(folder, architecture, **fields):
    config = transformers.AutoConfig.from_pretrained(save_model(folder))
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size", "intermediate_size")
    sizes = {name: getattr(config, name) for name in names}
    config = transformers.AutoConfig.for_model(architecture, num_labels=1, initializer_range=0.3, **sizes, **fields)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("architecture", "padding", "is_padded"),
    [("bert", 1, True), ("llama", 1, True), ("llama", None, False), ("fnet", 1, False)],
)
def test_a_classifier_pads_only_where_that_changes_no_score(
    tmp_path, monkeypatch, device, architecture, padding, is_padded
):
    if device == "cpu":
        monkeypatch.setattr(encoder, "devices_for", lambda setting: ["cpu", "cpu"])
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    model = save_classifier(tmp_path, architecture, pad_token_id=padding)
    classifier = SequenceClassifier(tmp_path, "model", device, 2)
    scores = classifier(RowBatch(strings(TEXTS), False))["classifier_score"].to_pylist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    alone = [model(torch.tensor([tokenizer.encode(text, truncation=True, max_length=512)])) for text in TEXTS]
    assert scores == pytest.approx([each.logits.item() for each in alone], abs=1e-4)
    assert classifier._encoder.ignores_padding == is_padded


def test_a_classifier_that_runs_out_of_memory_says_so(tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    save_classifier(tmp_path, "bert")
    monkeypatch.setattr(encoder.Encoder, "logits", full)
    with pytest.raises(CorpusError, match=r"`classifier: model` could not be run .*2 GiB.*Free the device"):
        SequenceClassifier(tmp_path, "model", "cpu", 2)(RowBatch(strings(TEXTS), False))
