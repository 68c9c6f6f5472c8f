"""`main.COMMANDS` of earlier releases. Importing this imports every command."""

import importlib

from medic_jax.commands.parsers import PARSERS

COMMANDS = {
    name: importlib.import_module(f"medic_jax.commands.{add_flags.__name__}")
    for name, add_flags in PARSERS.items()
}
