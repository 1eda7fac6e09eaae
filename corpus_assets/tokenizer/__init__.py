"""Tokenizers: training, reuse, and encoding that is fast and exact."""
