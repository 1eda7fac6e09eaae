"""The only package that imports Dagster. It reports what the engine does."""
