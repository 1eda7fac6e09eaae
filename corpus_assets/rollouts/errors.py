"""The ways in which reading a dump fails."""

from corpus_assets.core.errors import CorpusError


class DumpStillWriting(CorpusError):
    """A young file does not load yet. Try again shortly."""


class DumpUnreadable(CorpusError):
    """A file is corrupt, is no dump, or holds an object that cannot be loaded safely."""


class DumpMismatch(CorpusError):
    """The files of a step do not describe the same samples."""
