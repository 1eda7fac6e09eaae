"""Rows for a person to read. They are drawn once for each version, and kept in the report's history."""
