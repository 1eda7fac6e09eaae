"""Preference packs: pairs for DPO, and labelled answers for KTO."""
