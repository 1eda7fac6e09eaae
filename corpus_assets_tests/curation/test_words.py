"""The vectorised code against the plain-Python rules."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.core.arrays import offsets_of, scrambled, strings
from corpus_assets.curation.near_dedup import minhash
from corpus_assets.curation.near_dedup.clusters import Forest
from corpus_assets.curation.near_dedup.minhash import footprints, may_reach, similarities, sketches_of
from corpus_assets.curation.text import ngrams, words
from corpus_assets.curation.text.reference import Said, jaccard, words_of
from corpus_assets_tests.curation import texts as samples

PARTS = [*"abA1 \n.,+-*`_'\0éßİ’…€中文あアกั๑한😀\u0301\u200b\ufe0f\u00a0𠀀", "abcdefgh", "x" * 61, "ﬁ", "Ａ", " a "]
TEXTS = st.lists(st.lists(st.sampled_from(PARTS) | st.characters(codec="utf-8"), max_size=30).map("".join), max_size=6)


def assert_same_classes(hashes, values):
    """Hashes are equal exactly where the values are."""
    assert len(hashes) == len(values)
    assert len(set(hashes)) == len(set(values)) == len(set(zip(hashes, values, strict=True)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Janet’s  DUCKS,\nlay $80,000", "janet s ducks lay 80 000"),
        ("Straße ＡＢＣ ﬁn cafe\u0301", "strasse abc fin café"),
        ("我爱Python3。ไทย", "我 爱 python3 ไ ท ย"),
        ("नमस्ते दुनिया 한국어", "नमस्ते दुनिया 한국어"),
    ],
)
def test_what_a_word_is(text, expected):
    assert words_of(text) == expected.split()


@settings(max_examples=200)
@given(TEXTS, st.sampled_from([5, 16, 1000]), st.sampled_from([1, 4, 1000]), st.integers(1, 4))
def test_hashes_follow_the_words_wherever_slabs_and_chunks_end(texts, slab, chunk, n):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "SLAB_BYTES", slab)
        patch.setattr(ngrams, "CHUNK_WORDS", chunk)
        found = words.split_words(strings(texts))
        assert np.diff(found.offsets).tolist() == [len(words_of(text)) for text in texts]
        assert_same_classes(found.hashes.tolist(), [word for text in texts for word in words_of(text)])

        chunks = list(ngrams.ngram_hashes(found, n, weighted=True))
        expected = [
            (row, gram)
            for row, text in enumerate(texts)
            for gram in Said(text, False).ngrams(n, benchmark=False)
            if gram[0]
        ]
        assert [row for rows, _ in chunks for row in rows.tolist()] == [row for row, _ in expected]
        assert_same_classes([h for _, hashes in chunks for h in hashes.tolist()], [gram for _, gram in expected])


@given(TEXTS)
def test_whole_texts_are_equal_as_the_rules_say(texts):
    texts = [*texts, *(f" {text.upper()}?" for text in texts), *(text[::-1] for text in texts)]
    hashes = words.whole_hashes(strings(texts), np.arange(len(texts)))
    assert_same_classes(hashes.tolist(), [next(Said(text, False).ngrams(10**6, benchmark=True)) for text in texts])


def estimate(one, other):
    sizes, sketches = sketches_of(strings([one, other]))
    return similarities(sketches, offsets_of(sizes)[None, :2], sizes[None])[0]


@given(*[st.lists(st.sampled_from(["a ", "b ", "中", "+"]), max_size=40).map("".join)] * 2)
def test_similarity_is_exact_for_short_rows_and_footprints_never_rule_it_out(one, other):
    assert estimate(one, other) == pytest.approx(jaccard(Said(one, False), Said(other, False)))
    sizes, sketches = sketches_of(strings([one, other]))
    assert may_reach(estimate(one, other), sizes[None], footprints(sizes, sketches)[None])[0]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_similarity_is_unbiased_for_long_rows(share):
    whole = [samples.words(2004, seed) for seed in range(40)]
    errors = [estimate(" ".join(row), " ".join(row[: int(2000 * share) + 4])) - share for row in whole]
    assert abs(np.mean(errors)) < 0.015
    assert np.abs(errors).max() < 0.1


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=20))
def test_every_row_steps_along_joined_pairs_to_the_first_of_its_cluster(edges):
    forest, first = Forest(12), list(range(12))
    for one, other in edges:
        forest.join(np.array([one], np.uint32), np.array([other], np.uint32))
        low, high = sorted((first[one], first[other]))
        first = [low if label == high else label for label in first]
    assert forest.roots(np.arange(12)).tolist() == first
    followers = np.flatnonzero(np.arange(12) != first)
    steps = dict(zip(followers.tolist(), forest.steps(followers, np.array(first)[followers]).tolist(), strict=True))
    assert all((row, step) in edges or (step, row) in edges for row, step in steps.items())
    reached = list(range(12))
    for _ in range(12):
        reached = [steps.get(row, row) for row in reached]
    assert reached == first


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12))
def test_band_keys_of_short_rows_are_those_of_any_row(sizes):
    sizes = np.array(sizes)
    sketches = scrambled(np.arange(sizes.sum()), 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(minhash, "SHORT_SKETCH", 0)
        expected = minhash.band_keys(sizes, sketches, 3)
    assert np.array_equal(minhash.band_keys(sizes, sketches, 3), expected)
