"""One module for each command, with `add_arguments(parser)` and `run(args) -> exit status`.

A command imports JAX inside `run`, so that `--help` and a mistyped flag answer at once.
"""
