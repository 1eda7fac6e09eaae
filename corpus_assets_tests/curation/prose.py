"""Made-up English that passes the quality rules, and projects that curate it."""

import json
import random
import re

from corpus_assets_tests.sources.files import kept_texts

WORDS = re.findall(
    r"\w+",
    """river garden window morning teacher village market letter winter mountain harbour kitchen story journey
evening neighbour bridge forest library painter weather island question country family station picture summer""",
)
VERBS = [
    "found",
    "watched",
    "described",
    "remembered",
    "followed",
    "visited",
    "crossed",
    "painted",
    "admired",
    "reached",
]
GERMAN = "Am frühen Morgen gingen die Kinder mit ihrem Lehrer durch den Wald und sprachen über das Wetter im Winter."


def sentence(rng):
    first, second, third, fourth = rng.sample(WORDS, 4)
    return f"The {first} {rng.choice(VERBS)} {rng.choice(['a', 'that', 'one'])} {second} with {third} and {fourth}."


def page(seed, lines=8):
    rng = random.Random(seed)
    return "\n".join(f"{sentence(rng)} {sentence(rng)}" for _ in range(lines))


def curate(project, rows, kind, source=None, top=None, **fields):
    """The source `web` and the entry `out`, not yet built."""
    project.jsonl("raw/web.jsonl", rows)
    web = {"kind": "source", "files": "raw", **(source or {"split": "train"})}
    project.recipe(top, web=web, out={"kind": kind, "sources": ["web"], **fields})
    return project


def kept_rows(project, name="out"):
    project.build(name)
    return [row["row"] for row in project.table(f"{name}/rows.parquet")]


def reasons(project, name="out"):
    project.build(name)
    return {row["row"]: (row["reason"], row.get("value")) for row in project.table(f"{name}/dropped.parquet")}


def messages_of(project, name="out"):
    return [json.loads(text)["messages"] for text in kept_texts(project, name)]
