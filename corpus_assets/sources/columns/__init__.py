"""What each of a file's columns means, and its values."""
