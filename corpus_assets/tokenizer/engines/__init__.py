"""Text to ids, by the fastest engine that is exact for the tokenizer."""
