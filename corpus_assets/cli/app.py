"""The commands. Each imports what it needs when it runs, so that `--help` and a bad recipe answer at once."""

import io
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corpus_assets import __version__
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.interrupts import SIGNALS, insistent_interrupts, raise_on
from corpus_assets.core.markdown import printable
from corpus_assets.core.process import tune_process

if TYPE_CHECKING:
    from corpus_assets.core.settings import Recipe

INTERRUPTED = 130

app = typer.Typer(
    help="Build verified training corpora from one recipe file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RecipePath = Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe file.")]
AssetNames = Annotated[list[str] | None, typer.Argument(metavar="ASSET", help="Only these entries.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"corpus-assets {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def build(
    recipe: RecipePath,
    assets: AssetNames = None,
    as_json: AsJson = False,
    retrain: Annotated[bool, typer.Option("--retrain", help="Train or fetch tokenizers anew; ids may change.")] = False,
) -> None:
    """Build what has changed, with its inputs, and publish it once its checks pass."""
    loaded = _load_for_run(recipe)
    names = loaded.select(assets or [], with_inputs=True)
    from corpus_assets.cli.runs import run_build

    raise typer.Exit(run_build(loaded, names, as_json=as_json, retrain=retrain))


@app.command()
def status(recipe: RecipePath, as_json: AsJson = False) -> None:
    """Say what a build would redo, and why. Writes nothing."""
    loaded = _load(recipe)
    from corpus_assets.cli.runs import run_status

    run_status(loaded, as_json=as_json)


@app.command()
def verify(recipe: RecipePath, assets: AssetNames = None, as_json: AsJson = False) -> None:
    """Reread every byte and rerun every check."""
    loaded = _load_for_run(recipe)
    names = loaded.select(assets or [], with_inputs=False)
    from corpus_assets.cli.runs import run_verify
    from corpus_assets.cli.terminal import Terminal
    from corpus_assets.report.page import report_stopped_verification

    try:
        raise typer.Exit(run_verify(loaded, names, as_json=as_json))
    except KeyboardInterrupt:
        report_stopped_verification(loaded, Terminal())
        raise


@app.command()
def show(
    recipe: RecipePath,
    asset: Annotated[str, typer.Argument(metavar="ASSET", help="An entry that holds tokens.")],
    index: Annotated[
        int | None, typer.Argument(metavar="INDEX", min=0, help="The record, from 0 (the default).")
    ] = None,
    split: Annotated[str, typer.Option(help="train, validation or test.")] = "train",
    step: Annotated[int | None, typer.Option(min=0, help="List the documents of this micro step instead.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="With --step: the records of one rank.")] = None,
    world_size: Annotated[int, typer.Option(min=1, help="With --step: the number of ranks.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="With --step: the loader's seed.")] = 0,
    version: Annotated[str | None, typer.Option(help="With --step: the dataset's sha256, or its start.")] = None,
    as_json: AsJson = False,
) -> None:
    """Decode one record, or list the documents of one training step, with the file and row that each came from."""
    loaded = _load(recipe)
    [name] = loaded.select([asset], with_inputs=False)
    if step is None and (batch_size or world_size > 1 or seed or version or as_json):
        raise RecipeError("--batch-size, --world-size, --seed, --version and --json go with --step. Add it.")
    if step is not None and (batch_size is None or index is not None or split != "train"):
        raise RecipeError("--step needs --batch-size, and takes no INDEX or --split: a step has its own records.")
    from corpus_assets.cli.show import run_show, run_show_step
    from corpus_assets.cli.tracing import Step

    if step is not None and batch_size:
        run_show_step(loaded, name, Step(step, batch_size, world_size, seed), version, as_json=as_json)
    else:
        run_show(loaded, name, split, index or 0)


@app.command()
def init(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="Your data: files, folders or URLs.")],
    recipe: Annotated[Path, typer.Option(help="The recipe file to write.")] = Path("recipe.yaml"),
) -> None:
    """Look at your files, and write a commented recipe that builds them."""
    from corpus_assets.cli.init import run_init

    run_init(paths, recipe)


@app.command()
def ui(
    recipe: RecipePath,
    port: Annotated[int, typer.Option("--port", "-p", min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
) -> None:
    """Serve the Dagster UI, and run the recipe's schedules, until Ctrl-C."""
    loaded = _load(recipe)
    from corpus_assets.cli.ui import run_ui

    run_ui(loaded, port)


@app.command()
def clean(
    recipe: RecipePath,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="Also remove an asset's earlier versions or encoded rows, or an asset that has left the recipe.",
        ),
    ] = None,
    as_json: AsJson = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Free the cache and the versions that the recipe no longer needs."""
    loaded = _load(recipe)
    from corpus_assets.cli.clean import run_clean

    run_clean(loaded, names or [], as_json=as_json, dry_run=dry_run)


def _load(path: Path) -> "Recipe":
    from corpus_assets.recipe import load_recipe

    return load_recipe(path)


def _load_for_run(path: Path) -> "Recipe":
    """A scheduled run has no one at its terminal, so the report must tell of a broken recipe too."""
    try:
        return _load(path)
    except RecipeError as error:
        from corpus_assets.report.location import report_recipe_error

        report_recipe_error(path, str(error))
        raise


def main() -> None:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that is not UTF-8 gets escapes instead of an error, as on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    raise_on(*SIGNALS)
    try:
        with insistent_interrupts():
            app(prog_name="corpus-assets")
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and error.code == INTERRUPTED):
            typer.echo("Stopped. Finished work is kept.", err=True)
            sys.exit(INTERRUPTED)
        if not isinstance(error, CorpusError | OSError):
            raise
        typer.echo(printable(str(error)), err=True)
        if "--json" in sys.argv:
            typer.echo(json.dumps({"assets": {}, "error": str(error)}))
        sys.exit(2 if isinstance(error, RecipeError) else 1)
