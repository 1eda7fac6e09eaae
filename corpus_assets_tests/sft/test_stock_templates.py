"""Every stock template in TRL's wheel, against its `_training` copy and against the table in docs/sft.md."""

import re
from functools import cache
from itertools import groupby
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from corpus_assets.core.errors import CorpusError
from corpus_assets.sft.marks import CannotMask, Part
from corpus_assets.sources.conversations import BadRow
from corpus_assets.tokenizer.template import ChatTemplate
from corpus_assets_tests.sft.chats import (
    NAMED_TOKENS,
    STOCK,
    TEMPLATES,
    TOOLS,
    A,
    S,
    T,
    U,
    call,
    chat,
    masker_of,
    source_of,
)

DOCS = Path(__file__).parents[2] / "docs/sft.md"
REQUIRED = ["qwen2_5", "qwen3", "llama3", "llama3_1", "gemma", "gemma3", "phi3", "mistral", "glm4moe", "gptoss"]
EMPTY_TURN = r"(<\|im_start\|>assistant\n)?<[^<>]+>"
# Words that start with YES are the assistant's, and those that start with NOT are not.
CASES = {
    "single": chat(U("NOT1"), A("YES1")),
    "multi": chat(U("NOT1"), A("YES1 café"), U("NOT2"), A("YES2"), U("NOT3"), A("YES3")),
    "system": chat(S("NOT0"), U("NOT1"), A("YES1"), U("NOT2"), A("YES2")),
    "reasoning": chat(U("NOT1"), A("YES1", reasoning_content="YES2")),
    "think tags": chat(U("NOT1"), A("<think>YES1</think>YES2"), U("NOT2"), A("<think>\nYES3\n</think>\n\nYES4")),
    "tool call": chat(
        U("NOT1"),
        A("", tool_calls=[call(city="YES1")]),
        T("NOT2", tool_call_id="call00001", name="weather"),
        A("YES2"),
        tools=TOOLS,
    ),
}


@cache
def outcome(name, case):
    """The mask, or why there is none."""
    try:
        masker_of(name).require_maskable(name)
        return masker_of(name).mask(CASES[case])
    except (CorpusError, CannotMask):
        return "cannot mask"
    except BadRow:
        return "raises"


def masked_cases(name):
    return [(case, outcome(name, case)) for case in CASES if not isinstance(outcome(name, case), str)]


def flags_of(segments):
    return [bool(number % 2) for number, segment in enumerate(segments) for _ in segment]


@cache
def template_of(source):
    return ChatTemplate(source, NAMED_TOKENS)


def by_transformers(conversation, source, **options):
    arguments = template_of(source).arguments_for_transformers(conversation)
    [text], spans = render_jinja_template([arguments.pop("conversation")], **arguments | NAMED_TOKENS | options)
    return text, spans[0] if spans else []


@pytest.mark.parametrize("name", STOCK)
def test_replies_are_trained_and_other_turns_are_not(name):
    if not masked_cases(name):
        with pytest.raises(CorpusError, match=f"Cannot mask the chat template of {name}"):
            masker_of(name).require_maskable(name)
    for case, masked in masked_cases(name):
        trained, rest = "".join(masked.segments[1::2]), "".join(masked.segments[::2])
        assert "NOT" not in trained, case
        assert "YES" not in rest, case
        assert masked == masker_of(name).analyse(CASES[case]), case


def differences_from_reference(name):
    """For each case that the reference renders alike: where the masks differ, and whether we train there."""
    source = source_of(name)
    if not masker_of(name).template.has_generation_tags:
        if not (TEMPLATES / f"{name}_training.jinja").exists():
            return
        source = source_of(f"{name}_training")
    for case, masked in masked_cases(name):
        try:
            text, spans = by_transformers(CASES[case], source, return_assistant_tokens_mask=True)
        except Exception:  # a copy may refuse what the original takes
            continue
        # A copy may add a stop token after the last reply.
        if not re.fullmatch(re.escape("".join(masked.segments)) + r"(<\|\w+\|>)?", text):
            continue
        pairs = [
            (ours, any(start <= at < end for start, end in spans), text[at])
            for at, ours in enumerate(flags_of(masked.segments))
        ]
        runs = [(ours, theirs, "".join(p[2] for p in run)) for (ours, theirs), run in groupby(pairs, lambda p: p[:2])]
        yield case, masked, [(stretch.strip(), ours) for ours, theirs, stretch in runs if ours != theirs]


def assert_like_reference(name):
    compared = 0
    for case, masked, differences in differences_from_reference(name):
        compared += 1
        for stretch, ours in differences:
            # Whether an empty or opening <think> belongs to the header is a matter of taste.
            header = not re.sub(r"</?think>|\s", "", stretch)
            # The references of templates that think only when asked leave out reasoning, which is the assistant's.
            header |= ours and bool(re.fullmatch(r"(<think>\s*)?YES\d\s*</think>", stretch))
            # The reference trains the bare terminator of a turn whose tool call was left out.
            emptied = not ours and Part.TOOL_CALLS in masked.lost and re.fullmatch(EMPTY_TURN, stretch)
            assert header or emptied, (case, stretch, ours)
    return compared


@pytest.mark.parametrize("name", REQUIRED)
def test_the_usual_templates_are_masked_like_their_training_copies(name):
    assert "cannot mask" not in [outcome(name, case) for case in CASES]
    assert assert_like_reference(name)


@pytest.mark.slow
def test_every_template_renders_as_in_transformers_and_is_masked_like_its_training_copy():
    for name in STOCK:
        for case, masked in masked_cases(name):
            assert "".join(masked.segments) == by_transformers(CASES[case], source_of(name))[0], (name, case)
    assert sum(map(assert_like_reference, STOCK)) > 3 * len(STOCK)


def test_few_templates_are_refused():
    refused = [name for name in STOCK if "cannot mask" in [outcome(name, case) for case in CASES]]
    assert len(refused) <= len(STOCK) / 10


def cells_of(name):
    def cell(case):
        masked = outcome(name, case)
        if isinstance(masked, str):
            return masked
        lost = [part.name.lower().replace("_", " ").replace("tool ", "") for part in masked.lost]
        return "ok" + (f", loses {', '.join(lost)}" if lost else "")

    stops = any(masked.unterminated for _, masked in masked_cases(name))
    method = "tags" if masker_of(name).template.has_generation_tags else "derived"
    return [method + " †" * stops, *map(cell, CASES)]


def results_table():
    by_result = {}
    for name in STOCK:
        by_result.setdefault(tuple(cells_of(name)), []).append(name)
    lines = [["templates", "mask", *CASES], ["---"] * (len(CASES) + 2)]
    lines += [[", ".join(names), *cells] for cells, names in by_result.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def test_the_table_in_the_docs_is_true():
    table = DOCS.read_text().partition("| templates | mask |")[2].partition("\n\n")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    listed = {name: cells for names, *cells in rows for name in names.split(", ") if name in STOCK}
    assert len(listed) > 100
    assert listed == {name: cells_of(name) for name in listed}, f"Put this in {DOCS.name}:\n{results_table()}"
