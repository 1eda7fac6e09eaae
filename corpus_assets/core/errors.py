"""Errors that are shown to users as a message, with no traceback."""

from importlib.util import find_spec


class CorpusError(Exception):
    """Something that the user can fix. The message names the place and the fix."""


class RecipeError(CorpusError):
    """The recipe or the command is wrong, so no work has started."""


class InputChanged(CorpusError):
    """An input is no longer the one that was recorded."""


class CheckFailed(CorpusError):
    """Raised by a check whose invariant does not hold."""


def require_extra(extra: str, needed_for: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise CorpusError(
            f"{needed_for} needs {missing[0]}. Install corpus-assets with its `{extra}` extra: "
            f"`pip install '.[{extra}]'` in its checkout."
        )
