"""A whole project as release 0.1.0 left it, and the golden hashes of what its recipe builds today.

0.1.0.tar.xz holds a recipe with every kind, its inputs (seeded made-up words, and tiny models with random weights),
and the output that commit 43a9035 built from them, with its cache and run history. Never write it again. The encoder's
seed leaves every value far from a float16 rounding boundary, so its rows are the same on any processor.

After a deliberate change of bytes, raise the stage's version, add the upgrade step to CHANGELOG.md, and run
`python -m corpus_assets_tests.release.released`, which rewrites golden.json.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import yaml

from corpus_assets_tests.project import Project

HERE = Path(__file__).parent
GOLDEN = HERE / "golden.json"
# The kinds that came after that release.
LATER_ENTRIES = {
    "good": {
        "kind": "filter",
        "sources": "web",
        "where": "length(text) > 200",
        "quality": "c4",
        "thresholds": {"min_sentences": 0},
    },
    "tidy": {"kind": "rewrite", "sources": "good", "steps": ["fix_unicode", "c4_lines", "redact_pii"]},
    "paragraphs": {"kind": "paragraph_dedup", "sources": "web", "min_words": 5},
    "public": {"kind": "export", "input": "tidy", "format": "parquet"},
    "pairs": {"kind": "preference_pack", "sources": "rl", "tokenizer": "chat_tokenizer", "min_reward_gap": 0},
    "dpo": {"kind": "export", "input": "pairs", "format": "parquet"},
}


def released_project(root):
    with tarfile.open(HERE / "0.1.0.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return Project(root)


def built_from_scratch(root, workers=1):
    project = released_project(root)
    project.write(
        "recipe.yaml", yaml.safe_dump(yaml.safe_load(project.path.read_text()) | {"workers": workers}, sort_keys=False)
    )
    shutil.rmtree(project.output)
    for name, fields in LATER_ENTRIES.items():
        project.edit(name, **fields)
    project.build()
    return project


def hashes_of(project):
    """For each asset its kind, its stage version, its inputs and the sha256 of each file."""
    manifests = {path.parent.name: json.loads(path.read_text()) for path in sorted(project.output.glob("*/asset.json"))}
    return {
        name: {
            "kind": manifest["kind"],
            "version": manifest["fingerprint"]["version"],
            "inputs": list(manifest["inputs"]),
            "files": {path: record["sha256"] for path, record in manifest["files"].items()},
        }
        for name, manifest in manifests.items()
    }


def changed(before, after):
    return [name for name in before if before[name]["files"] != after[name]["files"]]


def unexplained(before, after):
    """The assets that have other bytes, though neither their stage version nor the bytes of an input changed."""
    names = changed(before, after)
    return [
        name
        for name in names
        if after[name]["version"] <= before[name]["version"] and not set(after[name]["inputs"]) & set(names)
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        released = hashes_of(released_project(Path(folder) / "released"))
        now = hashes_of(built_from_scratch(Path(folder) / "now"))
    if names := unexplained(released, now):
        sys.exit(f"{', '.join(names)} changed, so users' outputs must be rebuilt. Raise the stage's version first.")
    GOLDEN.write_text(json.dumps(now, indent=1) + "\n")
