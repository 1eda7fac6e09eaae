"""A limit on how long the Hugging Face Hub may stay silent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def hub_timeouts() -> Iterator[None]:
    """The client sets none when it lists a repository, so a build would wait for ever, with the output locked."""
    from huggingface_hub import constants, get_session

    def limit(request: Any) -> None:
        given = request.extensions["timeout"]
        request.extensions["timeout"] = {key: given[key] or constants.HF_HUB_DOWNLOAD_TIMEOUT for key in given}

    hooks = get_session().event_hooks["request"]
    hooks.append(limit)
    try:
        yield
    finally:
        hooks.remove(limit)
