"""The ConfigDict that every file in `configs/` starts from."""

import dataclasses
import typing

from ml_collections import config_dict

from medic_jax import plugins
from medic_jax.config.settings import OPEN_SECTIONS, Settings
from medic_jax.errors import UserError


def get_config() -> config_dict.ConfigDict:
    """Returns the defaults, locked so that a misspelt key fails. A backbone fills placeholders."""
    config = _section(Settings).lock()
    # These two depend on the dataset, so `resolve` fills them in.
    config.data.swap_distractors = config_dict.placeholder(bool)
    config.features.resize = config_dict.placeholder(str)
    config.loss.unlock()  # It takes the weights of new losses, whose names `resolve` checks.
    add_plugins(config)  # A script may have declared settings already.
    return config


def add_plugins(config: config_dict.ConfigDict, *names: str) -> None:
    """Appends to `config.plugins` and imports them, so that the config has their own settings."""
    config.plugins = (*config.get("plugins", ()), *names)
    plugins.load(config.plugins)
    for key, schema in plugins.SETTINGS.items():
        parent, _, name = key.rpartition(".")
        _check_declaration(parent, name, schema)
        if name not in (section := config[parent]):
            with section.unlocked():
                section[name] = _section(schema).lock()


def _check_declaration(parent: str, name: str, schema: type) -> None:
    what = f"SETTINGS['{parent}.{name}']"
    if parent not in OPEN_SECTIONS or name in OPEN_SECTIONS[parent].__dataclass_fields__:
        raise UserError(
            f"{what} must name a new section in one of {', '.join(OPEN_SECTIONS)}, as in "
            "'model.medic.gated'."
        )
    if not dataclasses.is_dataclass(schema) or not all(
        type(field.default) in (bool, int, float, str, tuple)
        for field in dataclasses.fields(schema)
    ):
        raise UserError(
            f"{what} must be a dataclass in which each field has a default: a number, text, a "
            "bool or a tuple."
        )


def _section(schema: type) -> config_dict.ConfigDict:
    section = config_dict.ConfigDict()
    kinds = typing.get_type_hints(schema)
    for field in dataclasses.fields(schema):
        if field.name == "added":
            continue
        kind = kinds[field.name]
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            section[field.name] = _section(kind)
        elif field.default is not dataclasses.MISSING:
            section[field.name] = field.default
        else:
            is_choice = typing.get_origin(kind) is typing.Literal
            section[field.name] = config_dict.placeholder(str if is_choice else kind)
    return section
