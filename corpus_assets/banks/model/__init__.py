"""The embedding model: its files, its prompts, and running it."""
