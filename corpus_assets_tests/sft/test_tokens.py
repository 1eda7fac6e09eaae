"""Placing tokens by their lengths gives the masks that the offsets of `tokenizers` give."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.sft.tokens import SegmentEncoder
from corpus_assets.tokenizer.chat import ChatEncoder
from corpus_assets.tokenizer.format import TokenizerInfo, write_tokenizer
from corpus_assets_tests.tokenizer.zoo import ATOMS, MISTRAL_ATOMS, MISTRALS, SENTENCEPIECE, reference, tokenizer_json


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    @cache
    def by_length_and_by_offsets(name):
        folder = tmp_path_factory.mktemp(name)
        write_tokenizer(folder, tokenizer_json(name), {}, [], "", None)
        info = TokenizerInfo(folder, name, name, reference(name).get_vocab_size(), 0, 0, None, None, None, "")
        return [SegmentEncoder(ChatEncoder(info, fast=fast), by_length=fast) for fast in (True, False)]

    return by_length_and_by_offsets


def assert_same_masks(encoders, rows):
    work, guarded = Counter(), np.zeros(len(rows), bool)
    found = encoders[0].encode(rows, guarded, work, allow_special_tokens=True).items
    expected = encoders[1].encode(rows, guarded, Counter(), allow_special_tokens=True).items
    for number, row in enumerate(rows):
        assert found[number].tolist() == expected[number].tolist(), ascii(row)
    return work


def random_rows(atoms, count):
    rng = random.Random(0)
    return [
        ["".join(rng.choices(atoms, k=rng.randrange(4))) for _ in range(rng.choice([1, 3, 5]))] for _ in range(count)
    ]


@pytest.mark.parametrize("name", [*SENTENCEPIECE, "nfc_llama3", "stripping"])
def test_awkward_segments(encoders, name):
    assert_same_masks(encoders(name), random_rows([*ATOMS, *[" ", "</s>", "<think>", "▁"] * 8], 700))


@pytest.mark.parametrize("name", SENTENCEPIECE)
def test_ordinary_rows_need_no_offsets(encoders, name):
    rows = random_rows(["a", "the", "é", "🦊", "1", "\n", " ", "  ", "</s>"], 300)
    assert assert_same_masks(encoders(name), rows)["bytes_by_tokenizers"] == 0


SEGMENTS = st.lists(st.sampled_from(MISTRAL_ATOMS) | st.text(max_size=3), max_size=5).map("".join)


@pytest.mark.slow
@pytest.mark.parametrize("name", MISTRALS)
@settings(max_examples=300)
@given(st.lists(st.lists(SEGMENTS, min_size=7, max_size=7), max_size=4))
def test_any_segments_with_mistrals_tokenizers(encoders, name, rows):
    assert_same_masks(encoders(name), rows)
