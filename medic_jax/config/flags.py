"""`--config=FILE` and its `--config.key=value` overrides, as ml-collections reads them."""

import runpy
from collections.abc import Sequence
from pathlib import Path

from absl import flags
from ml_collections import config_dict, config_flags

from medic_jax.config.base import add_plugins
from medic_jax.config.shipped import shipped_config
from medic_jax.errors import UserError, unknown_choice

_PREFIXES = ("--config.", "--noconfig.")
_SYNTAX = "Write overrides as --config.key=value."


def load_config(path: str, overrides: Sequence[str] = ()) -> config_dict.ConfigDict:
    """Runs a config file's `get_config`, and applies overrides such as `--config.seed=1`.

    `path` may name a shipped config. In `FILE:TEXT`, the text is an argument for `get_config`.
    """
    return apply_overrides(_run_file(*path.split(":", 1)), overrides)


def apply_overrides(
    config: config_dict.ConfigDict, overrides: Sequence[str]
) -> config_dict.ConfigDict:
    # Plug-ins come first, because the other overrides may name their settings.
    config = _apply(config, [text for text in overrides if text.startswith("--config.plugins=")])
    if config.get("plugins"):
        add_plugins(config)
    return _apply(config, overrides)


def _apply(config: config_dict.ConfigDict, overrides: Sequence[str]) -> config_dict.ConfigDict:
    for override in overrides:
        _check_key(config, override)
    # The last of a repeated override wins. The library would join the values of a tuple.
    latest = {
        text.partition("=")[0] if text.startswith("--") and "=" in text else place: text
        for place, text in enumerate(overrides)
    }
    argv, values = ["medic", *latest.values()], flags.FlagValues()
    config_flags.DEFINE_config_dict(
        "config", config, lock_config=False, flag_values=values, sys_argv=argv
    )
    try:
        unparsed = values(argv)[1:]
    except (flags.Error, TypeError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot apply the override: {error}") from error
    if unparsed:
        raise UserError(f"Unexpected argument {unparsed[0]!r}. {_SYNTAX}")
    return values.config


def _run_file(path: str, *arguments: str) -> config_dict.ConfigDict:
    if path.isidentifier() and not Path(path).is_file():
        path = str(shipped_config(path))
    if not Path(path).is_file():
        raise UserError(f"There is no config file {path}. Try one of ours, as in --config=demo.")
    try:
        get_config = runpy.run_path(path).get("get_config")
        config = get_config(*arguments) if get_config else None
    except Exception as error:  # The file is the user's own code.
        raise UserError(f"{path} failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, config_dict.ConfigDict):
        raise UserError(f"{path} needs a get_config(), which must return a ConfigDict.")
    return config


def _check_key(config: config_dict.ConfigDict, argument: str) -> None:
    if not argument.startswith("--"):
        return  # The value of `--config.key value`.
    if not argument.startswith(_PREFIXES):
        raise UserError(f"Unknown flag {argument}. {_SYNTAX}")
    section, walked = config, ""
    for name in argument.partition("=")[0].split(".")[1:]:
        if not isinstance(section, config_dict.ConfigDict):
            raise UserError(f"{walked[:-1]} is one value, and has no {name!r}.")
        if walked == "loss." and name not in section:
            with section.unlocked():
                section[name] = config_dict.placeholder(float)
        if name not in section:
            raise unknown_choice("setting", walked + name, [walked + key for key in section])
        section, walked = section[name], f"{walked}{name}."
    if isinstance(section, config_dict.ConfigDict):
        raise UserError(f"{walked[:-1]} is a section. Set one of: {', '.join(section)}.")
