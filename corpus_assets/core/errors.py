"""Errors that are shown to users as a message, with no traceback."""


class CorpusError(Exception):
    """Something that the user can fix. The message names the place and the fix."""


class RecipeError(CorpusError):
    """The recipe or the command is wrong, so no work has started."""


class InputChanged(CorpusError):
    """An input is no longer the one that was recorded."""


class CheckFailed(CorpusError):
    """Raised by a check whose invariant does not hold."""
