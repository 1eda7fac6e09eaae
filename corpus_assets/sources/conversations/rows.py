"""Puts a conversation together from the columns of one row: what is asked, and what is answered."""

from __future__ import annotations

import re

from corpus_assets.sources.conversations import BadRow, Conversation, Message
from corpus_assets.sources.conversations.additions import (
    add_context,
    add_history,
    add_reasoning,
    add_system,
    apply_loss_flags,
    is_undesirable,
    tools_of,
)
from corpus_assets.sources.conversations.cells import Cell, Cells
from corpus_assets.sources.conversations.choices import take_choices
from corpus_assets.sources.conversations.fields import media_error
from corpus_assets.sources.conversations.messages import as_prompt, read_turns, turn_of, turns_in
from corpus_assets.sources.conversations.tools import link_calls
from corpus_assets.sources.formats.base import has_value

_TRANSCRIPT = re.compile(r"\n\n(Human|Assistant): ?")  # the form of Anthropic's HH-RLHF


def to_conversation(cells: Cells) -> Conversation | None:
    """None when the row says nothing."""
    for name, value in cells.take_all("media"):
        if has_value(value):
            raise media_error(name)
    messages = _given_turns(cells) if cells.of("messages") else _exchange(cells)
    if not any(message["content"].strip() or "tool_calls" in message for message in messages):
        return None
    if any("tool_calls" in message for message in messages):
        link_calls(messages)
    conversation: Conversation = {"messages": messages}
    if cells.left or cells.findings.tools:
        add_system(cells, messages)
        add_reasoning(cells, messages[-1])
        apply_loss_flags(cells, messages)
        if tools := tools_of(cells):
            conversation["tools"] = tools
        if is_undesirable(cells):
            conversation["label"] = False
    return conversation


def _given_turns(cells: Cells) -> list[Message]:
    name, turns = cells.take("messages")
    messages = read_turns(turns, name, cells.findings)
    if not cells.left:
        return messages
    prompts, answers = cells.of("prompt"), cells.of("answer")
    if prompts and answers:
        cells.rivals = [{"messages": name}, {"prompt": prompts[0][0], "answer": answers[0][0]}]
    # A list of turns usually holds its own context and history, so others are added only on request.
    if "context" in cells.named:
        add_context(cells, messages)
    if "history" in cells.named:
        add_history(cells, messages)
    complete = bool(messages) and messages[-1]["role"] == "assistant"
    if _prefers_chosen(cells, answered=complete or bool(answers)):
        return _with_chosen(cells, messages, name)
    if messages and answers and (not complete or "answer" in cells.named):
        return as_prompt(messages) + _replies(cells, *cells.take("answer"))
    return messages


def _exchange(cells: Cells) -> list[Message]:
    name, prompt = cells.take("prompt" if cells.of("prompt") else "stem")
    if turns := turns_in(prompt, decode=not cells.typed):
        messages = as_prompt(read_turns(turns, name, cells.findings))
    else:
        messages = turn_of("user", prompt, name, cells.findings)
    add_context(cells, messages)
    if not any(message["content"].strip() for message in messages):
        return _with_chosen(cells, [], name) if _prefers_chosen(cells, answered=False) else []
    choices = take_choices(cells)
    listing = choices if choices and not choices.are_listed_in(messages[-1]["content"]) else None
    if listing:
        messages[-1]["content"] += f"\n\n{listing.listed()}"
    add_history(cells, messages)
    if _prefers_chosen(cells, answered=bool(cells.of("answer"))):
        return _with_chosen(cells, messages, name)
    name, answer = _take_answer(cells, among_choices=bool(choices))
    replies = _replies(cells, name, listing.spelled_out(answer, name, typed=cells.typed) if listing else answer)
    # A benchmark may keep its answers secret, and its questions must still be found in a corpus.
    return messages + replies if replies or choices else []


def _take_answer(cells: Cells, *, among_choices: bool) -> Cell:
    if cells.of("answer"):
        return cells.take("answer")
    if among_choices and not cells.of("answer_key") and "label" not in cells.named:
        return cells.take("label")
    name, answer = cells.take("answer_key")
    accepted = cells.structured(answer)
    accepted = accepted.get("text", accepted) if isinstance(accepted, dict) else accepted
    if not isinstance(accepted, list) or not all(isinstance(each, str) for each in accepted):
        return name, answer
    if len(set(accepted)) > 1:  # SQuAD accepts several answers, and a reply is one
        cells.findings.unread.add(f"{name} (after the first)")
    return name, next(iter(accepted), None)


def _replies(cells: Cells, name: str, answer: object) -> list[Message]:
    if turns := turns_in(answer, decode=not cells.typed):
        return read_turns(turns, name, cells.findings)
    replies = turn_of("assistant", answer, name, cells.findings)
    return [reply for reply in replies if reply["content"].strip() or len(reply) > 2]


def _prefers_chosen(cells: Cells, *, answered: bool) -> bool:
    """Beside another answer, `chosen` might be a mere mark, so there it counts only with a `rejected` answer.

    That one is taken and never trained on: all that it says is that the row is a preference.
    """
    rejected = [name for name, value in cells.of("rejected") if isinstance(value, str | list | dict)]
    for name in rejected:
        del cells.left[name]
    if not any(isinstance(value, str | list | dict) for _, value in cells.of("chosen")):
        return False
    return "chosen" in cells.named or ("answer" not in cells.named and (bool(rejected) or not answered))


def _with_chosen(cells: Cells, prompt: list[Message], prompt_name: str) -> list[Message]:
    name, chosen = cells.take("chosen")
    if not prompt and isinstance(chosen, str) and _TRANSCRIPT.match(chosen):
        _, *parts = _TRANSCRIPT.split(chosen)
        chosen = [{"from": who, "value": text} for who, text in zip(parts[::2], parts[1::2], strict=True)]
    replies = _replies(cells, name, turns_in(chosen, decode=True) or chosen)
    if questions := [position for position, turn in enumerate(replies) if turn["role"] == "user"]:
        prompt = _not_repeated(cells, prompt, prompt_name, replies) + replies[: questions[-1] + 1]
        replies = replies[questions[-1] + 1 :]
    elif not prompt:
        raise BadRow(f"`{name}` is an answer, and the row has no prompt; name its column with `prompt:`")
    elif replies and prompt[-1]["role"] == "assistant":
        if prompt[-1]["content"] != replies[-1]["content"]:
            cells.findings.unread.add(f"{prompt_name} (its last reply)")
        prompt = prompt[:-1]
    return as_prompt(prompt) + replies if replies else []


def _not_repeated(cells: Cells, prompt: list[Message], name: str, whole: list[Message]) -> list[Message]:
    """What of a prompt goes before a `chosen` that is a whole conversation. Usually that repeats all of it."""
    said = {(turn["role"], turn["content"]) for turn in whole}
    others = [turn for turn in prompt if (turn["role"], turn["content"]) not in said]
    if others == prompt and not (prompt and prompt[-1]["role"] == "user"):
        return prompt
    system = [turn for turn in others if turn["role"] == "system"]
    if system != others:
        cells.findings.unread.add(name)
    return system
