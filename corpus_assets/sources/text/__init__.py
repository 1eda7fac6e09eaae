"""Work on text that must give the same result everywhere: case folding and redaction."""
