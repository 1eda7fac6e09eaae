"""Training a vocabulary, and keeping it from build to build."""
