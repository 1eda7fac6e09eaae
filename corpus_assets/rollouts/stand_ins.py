"""Inert values for the everyday classes that a run leaves in its samples' metadata.

A pickle calls each with arguments of its own choosing, so none of these runs, opens or allocates anything by them.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from typing import Any


class StandIn:
    """An object that was saved, as its class's name and what it was saved with."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


_OPAQUE = (
    *("decimal.Decimal", "fractions.Fraction", "uuid.UUID", "argparse.Namespace", "types.SimpleNamespace"),
    *("builtins.range", "builtins.xrange", "builtins.slice"),
    # What a defaultdict names as its factory.
    *(f"builtins.{name}" for name in ("list", "dict", "tuple", "int", "long", "float", "bool", "str", "unicode")),
)
_PATHS = ("Path", "PosixPath", "WindowsPath", "PurePath", "PurePosixPath", "PureWindowsPath")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"datetime.{kind.__name__}": kind for kind in (date, datetime, time, timedelta, timezone)},
    # Python 3.13 keeps the path classes in a private module.
    **dict.fromkeys(
        (f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in _PATHS),
        lambda *parts: "/".join(map(str.__str__, parts)).replace("//", "/"),
    ),
    "collections.defaultdict": lambda *_factory: {},
    "collections.deque": lambda items=(), _limit=None: [*items] if type(items) in (list, tuple) else [],
}


def stand_in_for(module: str, name: str) -> type[StandIn] | None:
    """A new class each time, as a pickle can set the attributes of what it is given."""
    is_image = module.startswith("PIL.") and (name == "Image" or name.endswith("ImageFile"))
    return type(name, (StandIn,), {}) if is_image or f"{module}.{name}" in _OPAQUE else None
