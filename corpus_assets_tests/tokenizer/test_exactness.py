"""Whichever engine runs, the ids are those of `tokenizers`."""

import random
import sys
from collections import Counter
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.core.arrays import strings
from corpus_assets.tokenizer.engines import reference as reference_engine
from corpus_assets.tokenizer.engines.encoder import Encoder
from corpus_assets_tests.project import documents
from corpus_assets_tests.tokenizer.zoo import (
    ATOMS,
    BY_WORDS,
    FAST,
    MISTRAL_ATOMS,
    MISTRALS,
    SLOW,
    reference,
    tokenizer_json,
)

MAIN = ["gpt2", "smollm2", "trained", "nfc_llama3", "xlmr", "mistral_v3"]
CODE_POINTS = [code for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


@cache
def encoder(name, match_special=False):
    return Encoder(tokenizer_json(name), match_special=match_special)


def assert_exact(name, texts, match_special=False):
    work = Counter()
    encoded, _ = encoder(name, match_special).encode(strings(["ignored", *texts]).slice(1), work)
    expected = reference(name, match_special).encode_batch_fast(texts, add_special_tokens=False)
    for row, text in enumerate(texts):
        assert encoded[row].tolist() == expected[row].ids, ascii(text[:200])
    assert work["bytes_tokenized"] == sum(len(text.encode()) for text in texts)
    return work


@pytest.mark.parametrize("match_special", [False, True])
@pytest.mark.parametrize("name", [*FAST, *SLOW])
def test_awkward_texts(name, match_special):
    rng = random.Random(name)
    assert_exact(name, ["".join(rng.choices(ATOMS, k=rng.randrange(9))) for _ in range(4000)], match_special)


@pytest.mark.parametrize("name", MAIN)
@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(ATOMS) | st.text(max_size=4)).map("".join), max_size=6))
def test_any_text(name, texts):
    assert_exact(name, texts)


@pytest.mark.slow
@pytest.mark.parametrize("match_special", [False, True])
@pytest.mark.parametrize("name", MISTRALS)
@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(MISTRAL_ATOMS) | st.text(max_size=4)).map("".join), max_size=6))
def test_any_text_with_mistrals_tokenizers(name, match_special, texts):
    assert encoder(name, match_special).plan
    assert_exact(name, texts, match_special)


def test_spellings_of_mistrals_special_tokens_stay_text():
    """gigatoken itself would match them, and Perl's manuals are full of them."""
    work = assert_exact("mistral_v3", ["Use C<s> or C</s>, not <unk> or [INST]."])
    assert work["bytes_by_tokenizers"] == 0


def test_only_rows_with_a_user_defined_symbol_go_to_the_reference():
    assert assert_exact("converted", ["a...", "a.../", "the"])["bytes_by_tokenizers"] == len("a.../")


def test_a_word_that_merging_cannot_reach():
    assert_exact("unreachable_word", ["HTTPa"])


@pytest.mark.parametrize("name", [*FAST, *SLOW])
def test_only_known_designs_go_to_gigatoken(name):
    work = assert_exact(name, documents(5))
    assert work["bytes_by_gigatoken" if name in FAST else "bytes_by_tokenizers"] == work["bytes_tokenized"]


@pytest.mark.parametrize("match_special", [False, True])
@pytest.mark.parametrize("name", SLOW)
def test_words_are_encoded_apart_only_where_that_changes_no_id(name, match_special):
    assert bool(encoder(name)._by_words) == (name in BY_WORDS)
    rng = random.Random(name)
    texts = ["".join(rng.choices([*ATOMS, "''", *" " * 30, *"\n" * 10], k=rng.randrange(16))) for _ in range(1500)]
    assert_exact(
        name, [*texts, *(f"{left} {right}" for left in ATOMS for right in ("a", "the", "\u0301"))], match_special
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_WORDS)
def test_every_code_point_beside_a_space(name):
    for start in range(0, 0x20000, 0x8000):
        characters = map(chr, CODE_POINTS[start : start + 0x8000])
        assert_exact(name, [f"{c} a{c} {c}a {c} \u0d4e{c} \u1112{c}  {c}\u0301 " for c in characters])


def test_a_word_past_the_limit_is_placed_in_its_row(monkeypatch):
    monkeypatch.setattr(reference_engine, "BATCH_CHARS", 600)
    monkeypatch.setattr(reference_engine, "MAX_UNCUT_CHARS", 6000)
    with pytest.raises(reference_engine.TooLong) as error:
        encoder("xlmr").encode(strings(["a b c", "", "a b " + "ACGT" * 5000, "c"]), Counter())
    assert error.value.row == 2


def sweep(code_points):
    return [f"a{c}'s {c}1  {c}A{c} a{c}\u0334 a\u0345{c}" for c in map(chr, code_points)]


@pytest.mark.parametrize("name", MAIN)
def test_a_spread_of_code_points(name):
    assert_exact(name, sweep([*CODE_POINTS[:0x900], *CODE_POINTS[0x900:0x32000:61]]))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*MAIN, "o200k", "gemma", "phi3", *MISTRALS}))
def test_every_code_point(name):
    for start in range(0, len(CODE_POINTS), 50_000):
        assert_exact(name, sweep(CODE_POINTS[start : start + 50_000]))


def test_only_the_doubtful_row_goes_to_the_reference():
    work = assert_exact("gpt2", ["plain café", "a\u088f's", "東京"])
    assert work["bytes_by_tokenizers"] == len("a\u088f's".encode())


def test_bytes_without_an_id_are_reported():
    _, lossy = encoder("smollm2").encode(strings(["fine", "a\x04b", "also fine"]), Counter())
    assert lossy.tolist() == [False, True, False]


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "nfc_llama3", "xlmr", "prefix_space", "no_pattern"])
def test_long_documents_are_cut_only_where_ids_do_not_change(name, monkeypatch):
    monkeypatch.setattr(reference_engine, "BATCH_CHARS", 600)
    rng = random.Random(0)
    text = "\u088f" + "".join(rng.choices([*ATOMS, *[" word"] * 20], k=20_000))
    assert_exact(name, [text, "short"])
    segments = list(reference_engine._segments(reference(name), text, 0))
    assert (len(segments) == 1) if name == "no_pattern" else (len(segments) > 20)


def test_a_document_with_no_seam_is_refused_past_the_limit(monkeypatch):
    monkeypatch.setattr(reference_engine, "BATCH_CHARS", 600)
    monkeypatch.setattr(reference_engine, "MAX_UNCUT_CHARS", 6000)
    with pytest.raises(reference_engine.TooLong) as error:
        encoder("gpt2").encode(strings(["short", "\u088f" + "ACGT" * 5000]), Counter())
    assert error.value.row == 1


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "nfc_llama3", "mistral_v3"])
def test_long_runs(name):
    assert_exact(name, ["a" + " " * 50_000 + "b", "ACGT" * 20_000, "9" * 50_000])
