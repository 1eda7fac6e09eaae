"""Dropping rows that are nearly the same as another."""
