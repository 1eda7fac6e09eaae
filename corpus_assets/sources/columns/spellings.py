"""How datasets spell what we understand. To recognise another spelling, add it here.

Column names are compared in lower case. The keys of messages, parts and calls are compared as they are written.
"""

from __future__ import annotations

import re

# Each flag, with the value that means "do not train on this".
LOSS_FLAGS = {
    "weight": False,
    "loss": False,
    "loss_weight": False,
    "loss_scale": False,
    "loss_mask": False,
    "step_loss_mask": False,
    "train": False,
    "training": False,
    "trainable": False,
    "masked": True,
}
MEDIA = tuple(
    f"{medium}{ending}"
    for medium in ("image", "audio", "video")
    for ending in ("", "s", "_url", "_urls", "_path", "_paths")
)
REASONING = ("think", "reasoning_content", "thinking", "reasoning")
TOOL_DEFINITIONS = ("tools", "functions")

# Benchmarks that have a column for each choice, with the number by which their answers name the first.
CHOICE_COLUMNS = {
    tuple("abcdefghij"): 0,  # MMLU as CSV
    tuple(f"option_{letter}" for letter in "abcde"): 0,
    ("opa", "opb", "opc", "opd"): 0,  # MedMCQA
    ("sol1", "sol2"): 0,  # PIQA
    ("choice1", "choice2"): 0,  # COPA
    ("option1", "option2", "option3", "option4", "option5"): 1,  # WinoGrande
    ("answera", "answerb", "answerc"): 1,  # SIQA
}

# The usual names of the columns in each role.
COLUMNS = {
    "text": ("text", "content"),
    "messages": ("messages", "conversations"),
    "prompt": ("prompt", "question", "instruction"),
    "answer": ("answer", "completion", "response", "output"),
    "think": REASONING,
    "system": ("system", "system_prompt", "system_message", "system_instruction"),
    "context": ("input", "context", "contexts", "passage"),
    "history": ("history", "chat_history"),
    "tools": TOOL_DEFINITIONS,
    "chosen": ("chosen", "chosen_response"),
    "rejected": ("rejected", "rejected_response"),
    "label": ("label", "kto_tag"),
    "loss_flag": tuple(LOSS_FLAGS),
    "media": MEDIA,
    # A benchmark's names. Each counts only in a row that has no `prompt` or no `answer`.
    "stem": ("question_stem", "ctx", "goal", "sentence"),
    "answer_key": ("answerkey", "answer_key", "answer_index", "answer_idx", "answers", "cop"),
    "choices": ("choices", "options", "endings", "answer_choices"),
    "choice": tuple(name for family in CHOICE_COLUMNS for name in family),
    "split_column": ("split", "data_split", "dataset_split", "partition"),
    "kind": ("kind",),
    "id": ("id",),
}
# The roles that together make a row. The first is a document; the others are conversations.
SHAPES = (
    ("text",),
    ("messages",),
    ("prompt", "answer"),
    ("prompt", "chosen"),
    ("chosen", "rejected"),
    ("prompt", "answer_key"),
    ("prompt", "choices"),
    ("prompt", "choice", "label"),
    ("stem", "choices"),
    ("stem", "choice"),
)

SPEAKERS = {
    "system": ("system",),
    "developer": ("developer",),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "model"),
    "tool": ("tool", "observation", "function", "function_response", "tool_response"),
    "ipython": ("ipython",),
    "call": ("function_call", "tool_call"),  # an assistant's turn whose text is a call in JSON
}
MESSAGE_KEYS = {
    "role": ("role", "from"),
    "content": ("content", "value", "text"),
    "calls": ("tool_calls", "function_call", "function_calls"),
    "ranges": ("train_detail",),  # Axolotl's loss flags for ranges of characters
}
PART_TYPES = {
    "text": ("text", "input_text", "output_text"),
    "reasoning": ("reasoning", "thinking", "think"),
    "call": ("tool_call", "tool_use", "function_call"),
    "result": ("tool_result", "tool_response"),
}
PART_KEYS = {"text": ("text", "value"), "reasoning": ("text", "value", *REASONING)}
ARGUMENTS = ("arguments", "parameters", "args", "input")
CALL_IDS = ("id", "call_id")
RESULT_IDS = ("tool_call_id", "tool_use_id", "call_id")
SCHEMAS = ("parameters", "input_schema")

# The words that name a split, in a file's name or in a row.
SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "eval", "devset", "valset", "holdout", "heldout"),
    "test": ("test", "testing", "testset", "devtest", "testmini"),
}
# The few of those that hold a file out when they are its whole name. `testing.md` is a page about testing.
SPLIT_NAMES = ("test", "validation", "valid", "val", "dev", "eval")
SPLIT_NAME = re.compile(rf"({'|'.join(SPLIT_NAMES)})([-_]?\d+|(_\w+)?[-_]?\d+-of-\d+(-[0-9a-f]+)?)?")

# What `init` may propose. A build never goes by these.
GUESSED_PROMPTS = (*COLUMNS["prompt"], "problem", "query", "input", "inputs")
GUESSED_ANSWERS = (*COLUMNS["answer"], "solution", "reply", "target", "targets")
NEVER_TEXT = ("id", "uid", "uuid", "url", "uri", "link", "path", "hash", "sha256", "source", "version", "timestamp")
SEPARATORS = ("<|endoftext|>", "<|end_of_text|>", "<|eos|>", "<eos>", "</s>")


def meanings(table: dict[str, tuple[str, ...]]) -> dict[str, str]:
    """A table turned round, to give the meaning of each spelling."""
    return {spelling: meaning for meaning, spellings in table.items() for spelling in spellings}
