"""The `rewrite` kind: steps that change rows' texts."""
