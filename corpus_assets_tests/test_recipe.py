import pytest

from corpus_assets.core.errors import RecipeError
from corpus_assets.recipe import load_recipe

GOOD = """\
assets:
  web: {kind: source, files: raw}
  bpe: {kind: tokenizer, train_on: [web]}
  shards: {kind: token_shards, sources: [web], tokenizer: bpe}
"""


def problems(project, text):
    with pytest.raises(RecipeError) as error:
        load_recipe(project.write("recipe.yaml", text))
    return str(error.value).replace(f"{project.path}", "").splitlines()


def test_every_mistake_is_reported_at_once_with_its_place(project):
    text = """\
sed: 1
assets:
  web: {kind: source, file: raw}
  bpe: {kind: tokeniser}
  shards:
    kind: token_shards
    sources: [wbe]
    tokenizer: web
    context: long
"""
    assert problems(project, text) == [
        ":1:1: sed: unknown key; the likely fix is `seed`.",
        ":3:23: assets.web.file: unknown key; the likely fix is `files`.",
        ":3:3: assets.web.files: this key is required; add it.",
        ":4:9: assets.bpe.kind: unknown kind 'tokeniser'; the likely fix is `tokenizer`.",
        ":7:5: assets.shards.sources: there is no entry 'wbe'; the likely fix is `web`.",
        ":8:5: assets.shards.tokenizer: web is of kind source, not tokenizer; add an entry of kind tokenizer.",
        ":9:5: assets.shards.context: should be a valid integer, but is 'long'.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "a recipe is a mapping"),
        ("assets:\n\tweb: 1", ":2:1: not valid YAML"),
        ("assets:\n  web: {kind: source, files: *.jsonl}", "quote values that start with *"),
        (GOOD + "  web: {kind: source, files: other}", ":5:3: assets.web: already given on line 2"),
        (GOOD + "  Web: {kind: source, files: other}", "would share a folder"),
        (GOOD + "  report: {kind: source, files: raw}", "not `report`"),
        (GOOD + "  ../up: {kind: source, files: raw}", "letters, digits and underscores"),
        (GOOD + "  other: raw", "needs a `kind`"),
        (GOOD + "  a: {kind: near_dedup, sources: b}\n  b: {kind: near_dedup, sources: a}", "is its own input"),
        (GOOD + "output:", "has no value"),
        ("seed:\xa01\n" + GOOD, "non-breaking spaces"),
        (GOOD + r'output: "C:\0"', r":5:1: output: holds '\x00'"),
        (GOOD + r'  old: {kind: imported_pack, path: "a\0"}', r"assets.old.path: holds '\x00'"),
        (GOOD.replace("raw}", r'[raw, "\ud83d\ude00"]}'), r"assets.web.files: holds '\ud83d'"),
        (GOOD + "output: recipe.yaml/build", "is not a folder"),
        (GOOD + "seed: !!bool maybe", "not valid YAML"),
        (GOOD + "---\n" + GOOD, "expected a single document"),
        (GOOD + "  <<: {2024: {kind: source, files: raw}}", "put it in quotes"),
        (GOOD + "  other: {kind:source}", "a space after each colon"),
        (GOOD.replace("raw}", "[]}"), "assets.web.files: is empty"),
        (GOOD.replace("raw}", "2024}"), "put it in quotes"),
        (GOOD + "workers: 0", "a number from 1"),
        (GOOD + "seed: yes", "valid integer"),
        (GOOD + "schedule: daily", "cron line"),
        (GOOD + "schedule: 0 25 * * *", "cron line"),
        (GOOD.replace("[web], tok", "[web, web], tok"), "listed twice"),
        (GOOD.replace("train_on: [web]", "vocab_size: 300"), "either `train_on`"),
        (GOOD.replace("train_on: [web]", "pretrained: x, vocab_size: 300"), "no effect beside `pretrained`"),
        (GOOD.replace("[web]}", "[web], vocab_size: 100}"), "from 261"),
        (GOOD.replace("bpe}", "bpe, shard_tokens: 5000}"), "such as 5120"),
        (GOOD.replace("bpe}", "bpe, weights: {web: 1}}"), "set that too"),
        (GOOD.replace("bpe}", "bpe, train_tokens: 9, weights: {wbe: 1}}"), "each of `sources`"),
        (GOOD.replace("raw}", "raw, validation: 5}"), "less than or equal to 1"),
        (GOOD.replace("raw}", "raw, prompt: q}"), "needs `answer`"),
        (GOOD.replace("raw}", "raw, encoding: klingon}"), "no text encoding"),
    ],
)
def test_mistakes(project, text, expected):
    [line] = problems(project, text)
    assert expected in line


@pytest.mark.parametrize("spelling", ["2000000000", "2_000_000_000", "2e9", "2.0e+9", "'2,000,000,000'"])
def test_large_numbers_as_people_write_them(project, spelling):
    project.write("recipe.yaml", GOOD.replace("bpe}", f"bpe, train_tokens: {spelling}}}"))
    assert load_recipe(project.path).assets["shards"].train_tokens == 2 * 10**9


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(project, encoding):
    clean = load_recipe(project.write("recipe.yaml", GOOD))
    assert load_recipe(project.write("recipe.yaml", GOOD.replace("\n", "\r\n").encode(encoding))) == clean


def test_names_that_yaml_would_read_as_values_and_anchors(project):
    text = """\
assets:
  bpe: {kind: tokenizer, train_on: ["2024", "no"]}
  2024: &shared {kind: source, files: raw, test: 0.1}
  no: {<<: *shared, files: other}
"""
    recipe = load_recipe(project.write("recipe.yaml", text))
    assert list(recipe.assets) == ["2024", "no", "bpe"]
    assert (recipe.assets["no"].files, recipe.assets["no"].test) == (["other"], 0.1)


def test_a_tilde_that_names_no_user_is_part_of_the_name(project):
    project.recipe({"output": "~build"}, web={"kind": "source", "files": "~data/a.jsonl"})
    assert "`files: ~data/a.jsonl` matches no file" in project.error()
    assert load_recipe(project.path).output == project.root / "~build"


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:8786", "127.0.0.1:8786"])
def test_a_schedulers_address_as_dask_takes_it(project, address):
    assert load_recipe(project.write("recipe.yaml", f"{GOOD}workers: {address}")).workers == address


@pytest.mark.parametrize(
    "days", ["L * *", "1,l jul *", "LW * *", "1,lw * *", "* * 5L", "* * fril", "* * 5#2", "* * 1#1,3", "* * wed-fri"]
)
def test_a_schedule_is_accepted_only_if_dagster_can_load_it(project, days):
    import dagster as dg

    path = project.write("recipe.yaml", f'{GOOD}schedule: "0 3 {days}"')
    try:
        dg.ScheduleDefinition(name="build", job_name="build", cron_schedule=f"0 3 {days}")
    except dg.DagsterInvalidDefinitionError:
        with pytest.raises(RecipeError, match="cron line"):
            load_recipe(path)
    else:
        assert load_recipe(path).schedule == f"0 3 {days}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("output: s3://bucket/out\nassets: {a: {kind: source, files: a}}", "for sources only"),
        ("cache: .\nassets: {a: {kind: source, files: a}}", "a folder of its own"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10)), "aliases expand"),
    ],
)
def test_what_cannot_work_is_refused_at_once(project, text, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe(project.write("recipe.yaml", text))
