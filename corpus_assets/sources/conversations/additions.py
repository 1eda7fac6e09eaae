"""The columns that add to a conversation: context, history, system prompt, reasoning, tools, flags and label."""

from __future__ import annotations

from typing import Any

from corpus_assets.sources.columns.spellings import LOSS_FLAGS
from corpus_assets.sources.conversations import END_THINK, THINK, BadRow, Message
from corpus_assets.sources.conversations.cells import Cells
from corpus_assets.sources.conversations.fields import as_text, decoded
from corpus_assets.sources.conversations.messages import as_prompt, plain_text, read_turns, turns_in
from corpus_assets.sources.conversations.tools import read_definitions
from corpus_assets.sources.formats.base import folded

QUOTED_WORDS = 8  # a context this long that the prompt already holds is not given twice
BOOLEANS = {"true": True, "false": False}
_FLAG_VALUES = BOOLEANS | {"1": True, "1.0": True, "0": False, "0.0": False}


def add_context(cells: Cells, messages: list[Message]) -> None:
    """It follows the last question, as Alpaca's `input` follows its instruction."""
    question = next((message for message in reversed(messages) if message["role"] == "user"), None)
    if question is None or not cells.of("context"):
        return
    asked = question["content"]
    passages = dict.fromkeys(text for cell in cells.take_all("context") for text in _passages(cells, *cell))
    new = [text for text in passages if text not in asked or len(text.split()) < QUOTED_WORDS]
    question["content"] = "\n\n".join(text for text in (asked, *new) if text.strip())


def _passages(cells: Cells, name: str, value: object) -> list[str]:
    # Alpaca's `input` is often a list as text, which must stay as it is written.
    listed = value if folded(name) == "input" else cells.structured(value)
    if isinstance(listed, list) and all(isinstance(text, str) for text in listed):
        return listed
    if isinstance(value, dict):
        raise BadRow(f"`{name}` is an object, not text; name a field of it with `context:`, or `ignore` it")
    return [plain_text(value, name, cells.findings)]


def add_history(cells: Cells, messages: list[Message]) -> None:
    for name, value in cells.of("history"):
        listed = isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))
        if listed or "history" in cells.named:  # A column such as a patient's history is no list of turns.
            after_system = 1 if messages and messages[0]["role"] == "system" else 0
            messages[after_system:after_system] = _earlier_turns(cells, name, decoded(cells.left.pop(name), name))
            return


def _earlier_turns(cells: Cells, name: str, history: Any) -> list[Message]:
    if turns := turns_in(history, decode=False):
        return read_turns(turns, name, cells.findings)
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise BadRow(f"`{name}` is neither a list of messages nor a list of [question, reply] pairs")
    return [
        {"role": role, "content": as_text(text, name)}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def add_system(cells: Cells, messages: list[Message]) -> None:
    """Many templates take one system turn only, so a column joins the turn that is there."""
    texts = dict.fromkeys(plain_text(value, name, cells.findings) for name, value in cells.take_all("system"))
    has_turn = messages[0]["role"] == "system"
    own = messages[0]["content"] if has_turn else ""
    if new := [text for text in texts if text.strip() not in ("", own.strip())]:
        if not has_turn:
            messages.insert(0, {"role": "system"})
        messages[0]["content"] = "\n\n".join([*new, own] if own else new)


def add_reasoning(cells: Cells, reply: Message) -> None:
    if reply["role"] != "assistant" or not cells.of("think"):
        return
    name, value = cells.of("think")[0]
    if "think" not in cells.named and (isinstance(value, dict | list) or str(value).lower() in BOOLEANS):
        return  # `thinking: true` is a switch, not the reasoning.
    reasoning = plain_text(value, name, cells.findings)
    if "reasoning_content" in reply or END_THINK in reply["content"]:
        if reasoning.strip() in (reply.get("reasoning_content") or reply["content"]):
            cells.take("think")
        return
    cells.take("think")
    if "tool_calls" in reply or "untrained" in reply:
        reply["reasoning_content"] = reasoning
    elif reasoning.lstrip().startswith(THINK) and reasoning.rstrip().endswith(END_THINK):
        reply["content"] = reasoning + reply["content"]
    elif reasoning.strip():
        reply["content"] = THINK + reasoning + END_THINK + reply["content"]


def apply_loss_flags(cells: Cells, messages: list[Message]) -> None:
    """A flag that is a column speaks for all of the row's replies. Any value but 0 and 1 is mere metadata."""
    for name, value in cells.of("loss_flag"):
        if (flag := _FLAG_VALUES.get(str(value).strip().lower())) is not None:
            del cells.left[name]
            if flag == LOSS_FLAGS[folded(name)]:
                messages[:] = as_prompt(messages)
                cells.findings.flagged = True


def tools_of(cells: Cells) -> list[dict[str, Any]]:
    """The definitions in the row's columns, and then any others that its messages held."""
    tools, *others = [*(read_definitions(value, name) for name, value in cells.take_all("tools")), cells.findings.tools]
    for tool in (tool for more in others for tool in more):
        if tool not in tools:
            tools.append(tool)
    return tools


def is_undesirable(cells: Cells) -> bool:
    """A label counts only where it is true or false: 0 and 1 may be the numbers of two classes."""
    verdicts = []
    for name, value in cells.of("label"):
        if (verdict := BOOLEANS.get(str(value).strip().lower())) is not None:
            del cells.left[name]
            verdicts.append(verdict)
        elif "label" in cells.named:
            raise BadRow(f"`{name}` is {str(value)[:40]!r}, and a label is true or false")
    return not all(verdicts)
