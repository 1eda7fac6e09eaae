"""Every value of `format`. A new one is its module and one line here."""

from __future__ import annotations

from corpus_assets.exports import llmc, megatron, nanotron, olmo, parquet

LAYOUTS = {
    "megatron": megatron.LAYOUT,
    "nanotron": nanotron.LAYOUT,
    "llmc": llmc.LAYOUT,
    "olmo": olmo.LAYOUT,
    "parquet": parquet.LAYOUT,
}
