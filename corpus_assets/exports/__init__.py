"""Token assets in the layouts that trainers read."""
