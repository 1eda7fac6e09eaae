"""Finding and reading tokenizers that were made elsewhere."""
