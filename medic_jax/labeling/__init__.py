"""Change types, inferred from captions or read from a file."""
