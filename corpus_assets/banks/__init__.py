"""Feature banks: one vector for every distinct text."""
