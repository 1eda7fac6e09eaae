"""Tokenizers of many designs, as tokenizer.json bytes."""

import json
import unicodedata
from functools import cache, partial
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from corpus_assets.tokenizer.engines.support import EXACT_PATTERNS
from corpus_assets_tests.project import documents, hub_tokenizer

GPT2, SMOLLM2, XLMR = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/xlm-roberta-base"
# Pieces from which texts are drawn: every kind of boundary that a split pattern or a normaliser cares about.
ATOMS = [
    *[
        "a",
        "the",
        "The",
        "HTTP",
        "camelCase",
        "'s",
        "'S",
        "'ll",
        "'",
        "ſ",
        "İ",
        "ǅ",
        "ß",
        "1",
        "23",
        "4567",
        "²",
        "٣",
        "½",
    ],
    *[" ", "  ", "\t", "\n", "\r\n", "\n\n", "\x0b", "\x1c", "\x85", "\xa0", "\u2028", "\u3000", "\u200d", "\ufeff"],
    *[
        "!",
        "...",
        "/",
        "_",
        "<",
        ">",
        "\0",
        "\x04",
        "\x7f",
        "é",
        "e\u0301",
        "\u0301",
        "\u0338",
        "\u0334",
        "\u0345",
        "\u212b",
    ],
    *[
        "한",
        "\u1112\u1161",
        "\u11ab",
        "東京",
        "क़",
        "ि",
        "ไทย",
        "🦊",
        "\u088f",
        "\u07fd",
        "\U00011935\U00011930",
        "\U000e0100",
    ],
    *[
        "\U000105d2\u0307",
        "\U00040000",
        "\U0010ffff",
        "<think>",
        "</think>",
        "<|endoftext|>",
        "<|im_end|>",
        "<|eos|>",
        "</s>",
    ],
]


def _trained(pre_tokenizer, normalizer=None, ignore_merges=False):
    """Trained with no split pattern, so that its merges cross every boundary that a wrong split would move."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pairs = [unicodedata.normalize("NFC", first + second) for first in ATOMS[:-6] for second in ATOMS[:-6]]
    trainer = trainers.BpeTrainer(
        vocab_size=4000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(pairs + documents(20), trainer)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoders.ByteLevel()
    if normalizer:
        tokenizer.normalizer = normalizer
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_end|>"])
    return tokenizer


def _split(pattern, behavior="isolated", invert=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), behavior, invert), last])


def _with_tokens(tokenizer, *tokens):
    tokenizer.add_tokens(list(tokens))
    return tokenizer


def _plain(**options):
    return _trained(pre_tokenizers.ByteLevel(add_prefix_space=False), **options)


def _ours():
    from corpus_assets.tokenizer.settings import OWN_SPECIAL_TOKENS
    from corpus_assets.tokenizer.training.bpe import assemble

    merges = [tuple(pair) for pair in json.loads(_plain().to_str())["model"]["merges"]]
    return assemble(merges, list(OWN_SPECIAL_TOKENS), 4100)


def _sentencepiece(pre_tokenizer, normalizer=None, model=None):
    """Few of its merges go on into a space, as in Gemma; a wrong seam would lose those."""
    tokenizer = Tokenizer(model or models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    words = [f"▁{atom}" for atom in ATOMS[:-6:2]] + ["!▁a", "23▁the", "▁▁▁", "東京▁"]
    special = ["<unk>", "</s>", *(f"<0x{byte:02X}>" for byte in range(128))]
    kind = trainers.BpeTrainer if model is None else partial(trainers.UnigramTrainer, unk_token="<unk>")
    texts = [*words * 3, *(f"▁{word}" for text in documents(20) for word in text.split())]
    tokenizer.train_from_iterator(texts, kind(vocab_size=600, special_tokens=special, show_progress=False))
    config = json.loads(tokenizer.to_str())
    tokenizer = Tokenizer.from_str(json.dumps(config | {"added_tokens": config["added_tokens"][:2]}))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    return tokenizer


MARKED = normalizers.Replace(" ", "▁")
THINK = (AddedToken("<think>", normalized=False), AddedToken("</think>", normalized=False))
FAST = {
    "gpt2": GPT2,
    "smollm2": SMOLLM2,
    "trained": _ours,
    "nfc_llama3": lambda: _with_tokens(_trained(_split(EXACT_PATTERNS["llama3"]), normalizers.NFC(), True), *THINK),
    **{
        name: lambda name=name: _trained(_split(EXACT_PATTERNS[name]))
        for name in ("qwen2", "qwen3.5", "o200k", "nemotron")
    },
    "inverted": lambda: _trained(_split(EXACT_PATTERNS["llama3"], "removed", True)),
    "prefix_space": lambda: _with_tokens(_trained(pre_tokenizers.ByteLevel(add_prefix_space=True)), *THINK),
    "stripping": lambda: _with_tokens(
        _plain(), AddedToken("<think>", lstrip=True), AddedToken("</think>", rstrip=True)
    ),
    "space_tokens": lambda: _with_tokens(_plain(normalizer=normalizers.NFC()), "  ", "    ", "\n\n"),
}
BY_WORDS = {
    "xlmr": XLMR,
    "wordpiece": "sentence-transformers/all-MiniLM-L6-v2",
    "llama2": lambda: _with_tokens(
        _sentencepiece(None, normalizers.Sequence([normalizers.Prepend("▁"), MARKED])), "<think>", "ß the"
    ),
    "mistral": lambda: _with_tokens(
        _sentencepiece(pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
        AddedToken("<think>", lstrip=True),
        AddedToken("HTTP", rstrip=True),
    ),
    "gemma": lambda: _sentencepiece(pre_tokenizers.Split(" ", "merged_with_previous"), MARKED),
    "albert": lambda: _with_tokens(
        _sentencepiece(
            pre_tokenizers.Metaspace(),
            normalizers.Sequence(
                [
                    *(normalizers.Replace("''", ""), normalizers.NFKD(), normalizers.StripAccents()),
                    *(normalizers.Lowercase(), normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")),
                ]
            ),
            models.Unigram(),
        ),
        "The",
    ),
    "nfkc_llama3": lambda: _trained(_split(EXACT_PATTERNS["llama3"]), normalizers.NFKC(), True),
    "lowercase": lambda: _plain(normalizer=normalizers.Lowercase()),
    "inside_special": lambda: _with_tokens(_plain(), "im_end"),
    "merged_digits": lambda: _trained(
        pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)])
    ),
}
SLOW = {
    **BY_WORDS,
    "whole_unigram": lambda: _sentencepiece(None, MARKED, models.Unigram()),
    "runs_removed": lambda: _plain(normalizer=normalizers.Replace(Regex(" {2,}"), "")),
    "joining": lambda: _plain(normalizer=normalizers.Replace("a the", "ß")),
    "no_pattern": lambda: _trained(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)),
    "own_pattern": lambda: _trained(_split(r"\w+|\W")),
    "single_word": lambda: _with_tokens(_plain(), AddedToken("the", single_word=True)),
}


@cache
def tokenizer_json(name):
    design = (FAST | SLOW)[name]
    if isinstance(design, str):
        return (Path(hub_tokenizer(design)) / "tokenizer.json").read_bytes()
    return design().to_str().encode()


@cache
def reference(name, match_special=False):
    tokenizer = Tokenizer.from_buffer(tokenizer_json(name))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = not match_special
    return tokenizer
