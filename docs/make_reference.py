"""Rewrites what is derived from the code: the tables in recipe.md and checks.md, and the recipe's JSON Schema."""

from __future__ import annotations

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel

from corpus_assets.core.checks import files_match_manifest
from corpus_assets.core.stage import Check
from corpus_assets.exports.settings import PreferenceExport, RowExport
from corpus_assets.kinds import KINDS
from corpus_assets.recipe import RecipeFile

DOCS = Path(__file__).parent
MARK = "<!-- The rest of this page is written by docs/make_reference.py. -->\n"


def _fields(model: type[BaseModel]) -> str:
    lines = ["| field | default | meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if name != "kind":
            plain = field.default if isinstance(field.default, str) else json.dumps(field.default, default=str)
            default = "required" if field.is_required() else "" if field.default in (None, []) else f"`{plain}`"
            options = model.model_json_schema()["properties"][field.alias or name]
            choices = [choice for option in options.get("anyOf", [options]) for choice in option.get("enum", [])]
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            lines.append(f"| `{field.alias or name}` | {default} | {field.description}{listed} |")
    return "\n".join(lines)


def _recipe_tables() -> str:
    kinds = (f"\n## `{kind}`\n\n{model.__doc__}\n\n{_fields(model)}\n" for kind, model in KINDS.items())
    return f"\n## Top level\n\n{_fields(RecipeFile)}\n" + "".join(kinds)


def _checks(checks: list[Check]) -> str:
    lines = ["| check | on failure | what must hold |", "|---|---|---|"]
    for check in checks:
        effect = "depends" if callable(check.blocking) else "blocks" if check.blocking else "warns"
        lines.append(f"| `{check.name}` | {effect} | {check.description} |")
    return "\n".join(lines)


def _check_tables() -> str:
    kinds = (f"\n## `{kind}`\n\n{_checks(resolve_name(model.checks))}\n" for kind, model in KINDS.items())
    rows = f"\n## `export` of rows\n\n{_checks(resolve_name(RowExport.checks))}\n"
    rows += f"\n## `export` of preferences\n\n{_checks(resolve_name(PreferenceExport.checks))}\n"
    return f"\n## Every kind\n\n{_checks([files_match_manifest])}\n" + "".join(kinds) + rows


def _as_typed(schema: Any) -> Any:
    """Allow what the recipe's reader allows: one name for a list of them, and `2e9` for a number."""
    if isinstance(schema, list):
        return [_as_typed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "array" and schema.get("minItems") == 1:
        return schema | {"type": ["array", "string"]}
    if schema.get("type") in ("integer", "number"):
        return schema | {"type": [schema["type"], "string"], "pattern": r"^[0-9.][0-9.,eE+-]*$"}
    return {key: _as_typed(value) for key, value in schema.items()}


def recipe_schema() -> dict[str, Any]:
    schema = RecipeFile.model_json_schema()
    entry = {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(KINDS)}},
        "allOf": [
            {"if": {"properties": {"kind": {"const": kind}}}, "then": _as_typed(model.model_json_schema())}
            for kind, model in KINDS.items()
        ],
    }
    names = {"pattern": "^[A-Za-z0-9_]+$", "not": {"const": "report"}}
    schema["properties"]["assets"] |= {"propertyNames": names, "additionalProperties": entry}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "corpus-assets recipe"}


def generated() -> dict[Path, str]:
    pages = {DOCS / "recipe.md": _recipe_tables(), DOCS / "checks.md": _check_tables()}
    files = {path: path.read_text("utf-8").partition(MARK)[0] + MARK + tables for path, tables in pages.items()}
    return files | {DOCS.parent / "corpus_assets/recipe.schema.json": json.dumps(recipe_schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
