from __future__ import annotations

from corpus_assets.core.errors import CorpusError


class LoaderError(CorpusError, ValueError):
    """A token dataset cannot be opened, or was asked for something that it cannot give."""
