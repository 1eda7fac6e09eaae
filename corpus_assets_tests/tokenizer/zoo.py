"""Tokenizers of many designs, as tokenizer.json bytes."""

import json
import shutil
import unicodedata
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from corpus_assets.tokenizer.engines.byte_level import EXACT_PATTERNS
from corpus_assets.tokenizer.engines.sentencepiece import BYTE_TOKENS
from corpus_assets.tokenizer.loading.auto import Origin, load_with_transformers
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
        "▁",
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
        "<0xF4>",
    ],
]
TRAINED_ATOMS = ATOMS[:-7]


def _trained(pre_tokenizer, normalizer=None, ignore_merges=False):
    """Trained with no split pattern, so that its merges cross every boundary that a wrong split would move."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pairs = [unicodedata.normalize("NFC", first + second) for first in TRAINED_ATOMS for second in TRAINED_ATOMS]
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


def _sentencepiece(pre_tokenizer, normalizer=None, model=None, byte_tokens=BYTE_TOKENS, joined=("!▁a", "23▁the")):
    """Few of its merges go on into a space, as in Gemma; a wrong seam would lose those."""
    tokenizer = Tokenizer(model or models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    words = [f"▁{atom}" for atom in TRAINED_ATOMS[::2]] + [*joined, "▁▁▁", "東京▁", "a...", "\t!"] * 3
    kind = trainers.BpeTrainer if model is None else partial(trainers.UnigramTrainer, unk_token="<unk>")
    texts = [*words * 3, *(f"▁{word}" for text in documents(20) for word in text.split())]
    special = ["<unk>", "</s>", *byte_tokens]
    tokenizer.train_from_iterator(texts, kind(vocab_size=730, special_tokens=special, show_progress=False))
    config = json.loads(tokenizer.to_str())
    tokenizer = Tokenizer.from_str(json.dumps(config | {"added_tokens": config["added_tokens"][:2]}))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    return tokenizer


def _metaspace(scheme="first", split=False, **options):
    return _sentencepiece(pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split), **options)


def _edited(tokenizer, edit):
    config = json.loads(tokenizer.to_str())
    edit(config["model"])
    return json.dumps(config).encode()  # saving a tokenizer would mend some edits


def _add_merge(left, right, model):
    for token in (left, right, left + right):
        model["vocab"].setdefault(token, len(model["vocab"]))
    model["merges"].append([left, right])


def _add_unreachable_word(model):
    model["vocab"]["▁HTTPa"] = len(model["vocab"])
    model["ignore_merges"] = True


def _repeat_merges(model):
    model["merges"] += model["merges"][:40]


def _mistrals(file, tokenizer_class=None):
    """As a build converts it. With no class named, transformers makes another pipeline of the same file."""
    with TemporaryDirectory() as folder:
        shutil.copy(MISTRAL / file, Path(folder) / ("tekken.json" if "tekken" in file else "tokenizer.model"))
        if tokenizer_class:
            (Path(folder) / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer_class}))
        return load_with_transformers(Origin(Path(folder))).tokenizer_json


MISTRAL = Path(find_spec("mistral_common").origin).parent / "data"
_MISTRAL_FILES = {
    "v1": "tokenizer.model.v1",
    "v3": "mistral_instruct_tokenizer_240323.model.v3",
    "v7": "mistral_instruct_tokenizer_241114.model.v7",
}
MISTRAL_ATOMS = [*ATOMS, *" " * 10, "<s>", "<unk>", "[INST]", "[/INST]", "[REF]", "[REFERENCE_DOC_1]", "[control_9]"]
MISTRALS = {
    **{f"mistral_{name}": partial(_mistrals, file, "LlamaTokenizer") for name, file in _MISTRAL_FILES.items()},
    **{f"mistral_{name}_alone": partial(_mistrals, file) for name, file in _MISTRAL_FILES.items()},
    "tekken": partial(_mistrals, "tekken_240911.json"),
}
MARKED = normalizers.Replace(" ", "▁")
THINK = (AddedToken("<think>", normalized=False), AddedToken("</think>", normalized=False))
PREPENDED = normalizers.Sequence([normalizers.Prepend("▁"), MARKED])
SENTENCEPIECE = {
    "llama2": lambda: _with_tokens(_sentencepiece(None, PREPENDED), *THINK, AddedToken("ß the", normalized=False)),
    "mistral": lambda: _with_tokens(_metaspace(), "<think>", "ß the"),
    "legacy": lambda: _with_tokens(_metaspace("always"), *THINK, "▁▁"),
    "phi3": lambda: _with_tokens(
        _metaspace("always"), AddedToken("<think>", lstrip=True), AddedToken("HTTP", rstrip=True, normalized=False)
    ),
    "gemma": lambda: _with_tokens(
        _sentencepiece(
            pre_tokenizers.Split(" ", "merged_with_previous"), MARKED, byte_tokens=BYTE_TOKENS[:9] + BYTE_TOKENS[10:]
        ),
        "<think>",
        *(AddedToken(run, normalized=False) for run in ("\n", "\n\n", "▁▁")),
    ),
    "split_at_spaces": lambda: _with_tokens(_metaspace("always", True), *THINK),
    "no_prefix": lambda: _metaspace("never"),
    "added_byte": lambda: _with_tokens(_metaspace("always"), "<0xF4>"),
    "phrases": lambda: _with_tokens(_metaspace(normalizer=MARKED, joined=["▁a▁the▁a"]), *THINK),
    "converted": lambda: _edited(
        _sentencepiece(
            pre_tokenizers.Sequence(
                [pre_tokenizers.Metaspace(split=False), pre_tokenizers.Split(Regex(r"\.\.\./|</think>"), "isolated")]
            ),
            normalizers.Sequence([MARKED, normalizers.Replace(Regex(r"\A▁"), "▁▁")]),
        ),
        lambda model: model.update(ignore_merges=True),
    ),
}
FAST = {
    **SENTENCEPIECE,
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
    "repeated_merges": lambda: _edited(_metaspace(split=True), _repeat_merges),
    "lowercase": lambda: _plain(normalizer=normalizers.Lowercase()),
    "inside_special": lambda: _with_tokens(_plain(), "im_end"),
    "merged_digits": lambda: _trained(
        pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)])
    ),
}
SLOW = {
    **BY_WORDS,
    "matched_after_prepending": lambda: _with_tokens(_sentencepiece(None, PREPENDED), "<think>", "ß the"),
    "lacking_bytes": lambda: _metaspace(byte_tokens=BYTE_TOKENS[:128]),
    "merged_bytes": lambda: _edited(_metaspace(), partial(_add_merge, "<0xF4>", "<0x8F>")),
    "unreachable_word": lambda: _edited(_metaspace("always"), _add_unreachable_word),
    "whole_unigram": lambda: _sentencepiece(None, MARKED, models.Unigram()),
    "runs_removed": lambda: _plain(normalizer=normalizers.Replace(Regex(" {2,}"), "")),
    "joining": lambda: _plain(normalizer=normalizers.Replace("a the", "ß")),
    "no_pattern": lambda: _trained(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)),
    "own_pattern": lambda: _trained(_split(r"\w+|\W")),
    "single_word": lambda: _with_tokens(_plain(), AddedToken("the", single_word=True)),
}


@cache
def tokenizer_json(name):
    design = (FAST | SLOW | MISTRALS)[name]
    if isinstance(design, str):
        return (Path(hub_tokenizer(design)) / "tokenizer.json").read_bytes()
    made = design()
    return made if isinstance(made, bytes) else made.to_str().encode()


@cache
def reference(name, match_special=False):
    tokenizer = Tokenizer.from_buffer(tokenizer_json(name))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = not match_special
    return tokenizer
