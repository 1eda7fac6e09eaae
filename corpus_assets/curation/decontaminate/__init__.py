"""Dropping rows that overlap a benchmark."""
