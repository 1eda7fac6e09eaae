"""Token shards: one shuffled stream of ids for each split."""
