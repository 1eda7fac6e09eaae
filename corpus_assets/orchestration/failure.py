"""How a step fails for a reason that the user can mend."""

import sys

import dagster as dg

from corpus_assets.core.markdown import printable


class Failure(dg.Failure):
    """A message without a stack trace. Dagster would print one of its own frames for the step, and again for the run.

    It formats the exception as soon as it is raised, first the stack and then the text. Python's limit on tracebacks
    is zero only for that moment.
    """

    def __init__(self, message: str) -> None:
        super().__init__(printable(message), allow_retries=False)
        self._usual_limit = getattr(sys, "tracebacklimit", None)
        sys.tracebacklimit = 0

    def __str__(self) -> str:
        sys.tracebacklimit = self._usual_limit
        return super().__str__()
