"""`--config=FILE` and its `--config.key=value` overrides, as ml-collections reads them."""

from collections.abc import Sequence
from pathlib import Path

from absl import flags
from ml_collections import config_dict, config_flags

from medic_jax.errors import UserError, unknown_choice

_PREFIXES = ("--config.", "--noconfig.")


def load_config(path: str, overrides: Sequence[str] = ()) -> config_dict.ConfigDict:
    """Runs a config file's `get_config`, and applies overrides such as `--config.seed=1`."""
    if not Path(path.partition(":")[0]).is_file():
        raise UserError(f"There is no config file {path}. Try --config=configs/demo.py.")
    try:
        config = _parse(path, [])
    except Exception as error:  # The file is the user's own code.
        raise UserError(f"{path} failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, config_dict.ConfigDict):
        raise UserError(f"get_config() in {path} must return a ConfigDict.")
    for override in overrides:
        _check_key(config, override)
    try:
        return _parse(path, overrides)
    except (flags.Error, TypeError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot apply the override: {error}") from error


def _parse(path: str, overrides: Sequence[str]) -> config_dict.ConfigDict:
    argv, values = ["medic", f"--config={path}", *overrides], flags.FlagValues()
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    if strays := values(argv)[1:]:
        raise UserError(
            f"Unexpected argument {strays[0]!r}. Write overrides as --config.key=value."
        )
    return values.config


def _check_key(config: config_dict.ConfigDict, argument: str) -> None:
    if not argument.startswith("--"):
        return  # The value of `--config.key value`.
    if not argument.startswith(_PREFIXES):
        raise UserError(f"Unknown flag {argument}. Write overrides as --config.key=value.")
    section, walked = config, ""
    for name in argument.partition("=")[0].split(".")[1:]:
        if not isinstance(section, config_dict.ConfigDict):
            raise UserError(f"{walked[:-1]} is one value, and has no {name!r}.")
        if name not in section:
            raise unknown_choice("setting", walked + name, [walked + key for key in section])
        section, walked = section[name], f"{walked}{name}."
    if isinstance(section, config_dict.ConfigDict):
        raise UserError(f"{walked[:-1]} is a section. Set one of: {', '.join(section)}.")
