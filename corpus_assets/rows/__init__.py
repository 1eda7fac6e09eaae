"""The base of every kind that takes rows and gives rows. docs/extending.md shows how to add one."""

from corpus_assets.rows.kinds import Rewriter, RowFilter, RowKind

__all__ = ["Rewriter", "RowFilter", "RowKind"]
