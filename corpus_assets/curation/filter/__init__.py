"""The `filter` kind: rows are scored once, and kept or dropped by thresholds."""
