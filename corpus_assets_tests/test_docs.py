import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from corpus_assets.kinds import KINDS
from corpus_assets.recipe import load_recipe
from docs.make_reference import generated

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml[^\n]*\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    if re.search("^assets:", block, re.MULTILINE)
} | {"demo": (ROOT / "data/recipe.yaml").read_text()}


def schema_errors(text):
    schema = json.loads((ROOT / "corpus_assets/recipe.schema.json").read_text())
    return [error.message for error in Draft202012Validator(schema).iter_errors(yaml.safe_load(text))]


def test_the_reference_pages_and_the_schema_are_current():
    for path, text in generated().items():
        assert path.read_text("utf-8") == text, "run docs/make_reference.py"


def test_every_field_is_described():
    fields = [(kind, name, field) for kind, model in KINDS.items() for name, field in model.model_fields.items()]
    assert not [(kind, name) for kind, name, field in fields if name != "kind" and not field.description]


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_in_the_docs_are_valid(project, name):
    assert load_recipe(project.write("recipe.yaml", RECIPES[name])).assets
    assert schema_errors(RECIPES[name]) == []


@pytest.mark.parametrize(
    "entry", ["{kind: source, file: raw}", "{kind: sauce}", "{kind: source, files: a, test: lots}"]
)
def test_the_schema_refuses_mistakes(entry):
    assert schema_errors(f"assets:\n  web: {entry}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
