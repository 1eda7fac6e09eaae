"""Merging banks without encoding a text again."""
