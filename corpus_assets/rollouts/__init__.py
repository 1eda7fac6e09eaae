"""RL rollout dumps, joined into tables."""
