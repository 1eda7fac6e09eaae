"""Input files, read in place, and the table of their rows."""
