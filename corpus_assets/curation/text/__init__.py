"""Words and n-grams, as near_dedup and decontaminate compare them."""
