"""Texts whose overlap is known, and the recipes that curate them."""

import random

ALPHABETS = {
    "chinese": [chr(point) for point in range(0x4E00, 0x5600)],
    "kana": [chr(point) for point in range(0x3042, 0x3093)],
    "thai": [chr(point) for point in range(0x0E01, 0x0E2F)],
}


def words(count, seed):
    rng = random.Random(seed)
    return [f"w{rng.randrange(10**6)}" for _ in range(count)]


def text(count, seed):
    return " ".join(words(count, seed))


def unspaced(script, count, seed):
    return "".join(random.Random(seed).choices(ALPHABETS[script], k=count))


def chat(*turns, system=None):
    messages = [{"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages}


def source(project, name, rows, split="train"):
    project.jsonl(f"{name}.jsonl", rows)
    return {"kind": "source", "files": f"{name}.jsonl", "split": split}


def dedup(project, rows, top=None, **settings):
    project.recipe(top, web=source(project, "web", rows), clean={"kind": "near_dedup", "sources": "web", **settings})
    return project.build()["clean"]


def decontaminate(project, rows, benchmark, top=None, **settings):
    clean = {"kind": "decontaminate", "sources": "web", "against": "quiz", **settings}
    project.recipe(top, web=source(project, "web", rows), quiz=source(project, "quiz", benchmark), clean=clean)
    return project.build()["clean"]


def matches(project, name="clean"):
    """Dropped row to matched row."""
    return {line["row"]: line["matched_row"] for line in project.table(f"{name}/dropped.parquet")}


def pairs(project, name="clean"):
    lines = project.table(f"{name}/dropped.parquet")
    return [(line["file"], line["row"], line["matched_file"], line["matched_row"]) for line in lines]
