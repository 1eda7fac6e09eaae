"""Tables that no process has to hold: they are read, sorted and joined a partition at a time, on the workers."""

from corpus_assets.core.tables.frame import EMPTY, Frame
from corpus_assets.core.tables.mask import RowMask
from corpus_assets.core.tables.scratch import Scratch, Shared
from corpus_assets.core.tables.table import Partition, Table

__all__ = ["EMPTY", "Frame", "Partition", "RowMask", "Scratch", "Shared", "Table"]
