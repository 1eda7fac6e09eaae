import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.core.arrays import strings
from corpus_assets.sources.text import folding, unicode14

TRICKY = "aA \n\x1c\x85\xa0\u3000\u2028ßİéÉeΣЖ…½´ﬁＡ，中한\u1112\u1161\u11abㅏｶﾞ\u0301\u0323\u0345\u0b47\u0b3eำ😀𝐀𐐀𠀀"


def assert_as_python(texts):
    starts, stops, data = folding.normalised(strings(texts))
    found = [data[start:stop].tobytes().decode() for start, stop in zip(starts, stops, strict=True)]
    assert found == [" ".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts]


@settings(max_examples=300)
@given(st.lists(st.text(TRICKY) | st.text(), max_size=5), st.sampled_from([1, 3, 256]))
def test_texts_are_normalised_as_python_does_it(texts, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folding, "_STRETCH", size)
        patch.setattr(folding, "_SLAB_BYTES", size)
        assert_as_python(texts)


@pytest.mark.slow
def test_every_character_alone_and_decomposed():
    characters = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    assert_as_python([f"a{character}B" for character in characters])
    assert_as_python([unicodedata.normalize("NFD", character) for character in characters])
    assert_as_python([f"ᄒ{c}하{c}カ{c}" for c in characters if unicodedata.decomposition(c)])


def test_characters_from_after_unicode_14_are_left_as_they_are(monkeypatch):
    """On a later Python, U+1E030 would become a Cyrillic letter."""
    later = [point for point in range(0x110000) if unicodedata.category(chr(point)) == "Cn"][::97]
    monkeypatch.setattr(unicode14, "IS_NATIVE", False)
    assert unicode14.nfkc_casefold("Ａ\U0001e030Ⅳ") == "a\U0001e030iv"
    assert all(unicode14.is_later(chr(point)) for point in [*later, 0x1E030])
    assert not any(map(unicode14.is_later, "aé東\U0001fae0"))
