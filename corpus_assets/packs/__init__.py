"""Document packs: pieces of documents in one array, with an order for each epoch."""
