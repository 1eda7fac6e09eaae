"""The `corpus-assets` command."""
