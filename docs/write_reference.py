"""Writes docs/configuration.md from the settings and the parsers: python docs/write_reference.py"""

import argparse
import dataclasses
import inspect
import re
import typing
from collections.abc import Iterator
from pathlib import Path

from medic_jax.commands.parsers import PARSERS
from medic_jax.config.settings import Settings
from medic_jax.models.backbones import BACKBONES

INTRODUCTION = """\
# Settings and flags

<!-- docs/write_reference.py writes this page. -->

To change a setting for one run, add `--config.KEY=VALUE` to the command:

```sh
medic --config=smoke --workdir=runs/plain \\
  --config.model.use_medic=False --config.features.image_size="(64, 96)"
```

To keep your settings, copy a file from `configs/`, which sets only what differs from the defaults.
A misspelt key or an invalid value stops the command before any long work.

## Settings

The defaults, in brackets, give the paper's model for CLEVR-DC. Those marked † depend on the
[backbone](model.md#backbones), and are shown for DIRL.
"""
COMMANDS = """
## Commands

`medic COMMAND --help` explains each flag, and `train` is the default command. Every command takes
`--json`, and those that use a model take [`--plugins`](design.md#plug-ins).
"""


def describe_settings(section: type, prefix: str = "") -> Iterator[str]:
    """Yields a line for each setting, from the `Attributes` in its section's docstring."""
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(section) or "", re.M)
    about = {name: " ".join(text.split()) for name, text in entries}
    kinds = typing.get_type_hints(section)
    fields = [field for field in dataclasses.fields(section) if field.name != "added"]
    for field in sorted(fields, key=lambda field: dataclasses.is_dataclass(kinds[field.name])):
        key = prefix + field.name
        if dataclasses.is_dataclass(kinds[field.name]):
            yield f"\n### `{key}`\n"
            yield from describe_settings(kinds[field.name], f"{key}.")
        elif field.default is dataclasses.MISSING:
            yield f"- `{key}` [`{BACKBONES['dirl'].defaults[key]}`†]: {about[field.name]}"
        else:
            default = "" if field.default in ("", ()) else f" [`{field.default}`]"
            yield f"- `{key}`{default}: {about[field.name]}"


def describe_commands() -> Iterator[str]:
    for name, add_flags in PARSERS.items():
        add_flags(parser := argparse.ArgumentParser(add_help=False))
        flags = re.findall(r"--\w+", parser.format_usage())
        yield f"- **`medic {name}`**: {add_flags.__doc__}"
        yield "  It takes " + ", ".join(f"`{flag}`" for flag in flags) + "."


def render() -> str:
    lines = [INTRODUCTION, *describe_settings(Settings), COMMANDS, *describe_commands()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("configuration.md").write_text(render(), encoding="utf-8")
