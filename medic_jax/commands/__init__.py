"""One module per command, with `run(args) -> exit status`. The flags are in `parsers.py`."""
