"""Validates plain config values, and converts them to frozen settings."""

import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from medic_jax.config.settings import (
    OPEN_SECTIONS,
    LossSettings,
    Role,
    Settings,
    added_keys_with,
    keys_with,
)
from medic_jax.errors import UserError, unknown_choice
from medic_jax.plugins import SETTINGS

_SETTINGS = pydantic.TypeAdapter(Settings)
_EXPECTED = {  # By the type of pydantic's error.
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "string_type": "text",
    "bool_type": "true or false",
    "tuple_type": "a tuple such as '(a, b)'",
    "dataclass_type": "a section of settings",
}


def freeze(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Settings:
    """Checks `values`, which are nested as `Settings` is.

    Args:
        values: A ConfigDict's contents, or the `config` of a run's `config.json`.
        defaults: By dotted key, the values for placeholders that the user left unset.
    """
    given = {key: value for key, value in leaves(values) if value is not None}
    added = {key: given.pop(key) for key in list(given) if _is_added(key)}
    nested = _nest({**defaults, **_with_extra_losses(given)})
    try:
        # Only from JSON does strict validation take a list for a tuple, and a dict for a section.
        settings = _SETTINGS.validate_json(json.dumps(nested, default=repr), strict=True)
    except pydantic.ValidationError as error:
        raise _explain(error.errors()[0], nested) from error
    for problem in _conflicts(settings):
        raise UserError(problem)
    chosen = {f"{section.key}.{name}" for section, _, name in settings.choices()}
    for key in added:
        if key.rpartition(".")[0] not in {*chosen, *SETTINGS}:
            raise unknown_choice("setting", key, keys_with())
    return _with_added(settings, {k: x for k, x in added.items() if k.rpartition(".")[0] in chosen})


def as_declared(settings: Settings) -> Settings:
    """Checks and completes the plug-ins' own settings, and drops those that none has declared."""
    added: dict[str, Any] = {}
    for section, _, name in settings.choices():
        if schema := SETTINGS.get(key := f"{section.key}.{name}"):
            values, known = section.values_of(name), [x.name for x in dataclasses.fields(schema)]
            for unknown in values.keys() - known:
                raise unknown_choice("setting", f"{key}.{unknown}", [f"{key}.{x}" for x in known])
            try:
                text = json.dumps(values, default=repr)
                checked: Any = pydantic.TypeAdapter(schema).validate_json(text, strict=True)
            except pydantic.ValidationError as error:
                first = error.errors()[0]
                raise _explain({**first, "loc": (key, *first["loc"])}, {}) from error
            added |= {f"{key}.{x}": getattr(checked, x) for x in known}
    return _with_added(settings, added)


def _is_added(key: str) -> bool:
    """Whether `key` has the form OPEN_SECTION.NAME.FIELD, with a NAME that is not one of ours."""
    section, _, name = key.rpartition(".")[0].rpartition(".")
    return section in OPEN_SECTIONS and name not in OPEN_SECTIONS[section].__dataclass_fields__


def _with_added(settings: Settings, values: Mapping[str, Any]) -> Settings:
    added: dict[str, Any] = {f"{key}.added": () for key in OPEN_SECTIONS}
    for key, value in sorted(values.items()):
        section, name, field = key.rsplit(".", 2)
        added[f"{section}.added"] += ((f"{name}.{field}", _plain(value)),)
    return replace_settings(settings, added)


def _plain(value: Any) -> Any:
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def as_dict(settings: Any) -> dict[str, Any]:
    """Returns `settings`, or one section, as the nested dicts that `freeze` takes."""

    def section(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(fields)
        added = _nest(dict(values.pop("added", ())))
        return values | added

    return dataclasses.asdict(settings, dict_factory=section)


def leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the values of nested dicts by dotted key."""
    for name, value in section.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def flatten(settings: Any) -> dict[str, Any]:
    """Returns the values of `settings`, or of one section, by dotted key."""
    return dict(leaves(as_dict(settings)))


def differences(old: Settings, new: Settings, *ignored: Role) -> dict[str, str]:
    """Returns a line for each setting that has changed, and has none of the `ignored` roles."""
    before, skipped = flatten(old), keys_with(*ignored) + added_keys_with(*ignored)
    # A plug-in's setting is on only one side if the choice of the plug-in, or its code, differs.
    return {
        key: f"\n  {key} was {before[key]!r}, and is now {value!r}"
        for key, value in flatten(new).items()
        if value != before.get(key, value) and key not in skipped
    }


def replace_settings(settings: Any, changes: Mapping[str, Any]) -> Any:
    """Returns a copy of `settings` with the `changes`, which are given by dotted key."""
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        value = replace_settings(getattr(settings, name), {rest: value}) if rest else value
        settings = dataclasses.replace(settings, **{name: value})
    return settings


def check_used_by_photos(settings: Settings, defaults: Mapping[str, Any]) -> None:
    """Refuses a setting that the model for photographs would ignore, unless it has its default."""
    for key in differences(freeze({}, defaults), settings, Role.PHOTOS):
        raise UserError(f"With model.task='locate', {key} has no effect. Leave it out.")


def _with_extra_losses(values: Mapping[str, Any]) -> dict[str, Any]:
    """Moves each `loss.<name>` of a loss that the user registered into `loss.extra`."""
    known = [f"loss.{field.name}" for field in dataclasses.fields(LossSettings)]
    rest = dict(values)
    if added := sorted(key for key in values if key.startswith("loss.") and key not in known):
        weights = {key.removeprefix("loss."): rest.pop(key) for key in added}
        rest["loss.extra"] = list((dict(rest.get("loss.extra", ())) | weights).items())
    return rest


def _nest(values: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *path, name = key.split(".")
        functools.reduce(lambda section, x: section.setdefault(x, {}), path, nested)[name] = value
    return nested


def _explain(error: Mapping[str, Any], values: Mapping[str, Any]) -> UserError:
    """Words one of pydantic's errors, whose location ends in an index inside a tuple."""
    kind, location, value = error["type"], error["loc"], error["input"]
    key = ".".join(part for part in location if isinstance(part, str))
    if key == "loss.extra" and location[3:] == (1,):
        key = f"loss.{values['loss']['extra'][location[2]][0]}"
    if kind == "unexpected_keyword_argument":
        return unknown_choice("setting", key, keys_with())
    if kind == "literal_error":
        return unknown_choice(key, str(value), re.findall("'(.+?)'", error["ctx"]["expected"]))
    if kind == "missing" and isinstance(location[-1], str):
        return UserError(f"{key} is not set, and the backbone has no default for it.")
    if kind in ("missing", "too_long"):  # Every tuple of a fixed length is a pair.
        return UserError(f"{key} needs 2 values in a tuple, not {value!r}.")
    if kind == "value_error" and location[-1] in SETTINGS:
        return UserError(f"In {key}: {error['ctx']['error']}")  # From the dataclass itself.
    expected = error["ctx"]["error"] if kind == "value_error" else _EXPECTED.get(kind, "valid")
    return UserError(f"{key} must be {expected}, not {value!r}.")


def _conflicts(settings: Settings) -> Iterator[str]:
    model = settings.model
    if model.width % model.heads or model.width % 2:
        yield f"model.width ({model.width}) must be even and a multiple of model.heads."
    if model.word_width % 2:
        yield f"model.word_width ({model.word_width}) must be even, for its sines and cosines."
    if model.use_medic and model.medic.routing == "agnostic" and model.medic.experts == "none":
        yield "model.medic.routing='agnostic' needs experts. Set model.use_medic=False for none."
    if model.use_medic and model.medic.routing == "one_stage" and settings.data.multi_change:
        yield "model.medic.routing='one_stage' picks one type. Turn it, or data.multi_change, off."
    if settings.train.freeze != "nothing" and not settings.train.start_from:
        yield "train.freeze needs weights to keep. Name their run in train.start_from."
    if settings.train.batch_size % (parts := settings.train.micro_batches):
        yield f"train.batch_size must be a multiple of train.micro_batches ({parts})."
    if model.locates:
        yield from _locating_conflicts(settings)
    fewest, most = settings.data.synthetic.objects
    if not 2 <= fewest < most <= 10:
        yield "data.synthetic.objects must be (fewest, most), with 2 <= fewest < most <= 10."


def _locating_conflicts(settings: Settings) -> Iterator[str]:
    """The model for photographs needs masks, and cells of 14 pixels."""
    values = flatten(settings)
    required: dict[str, list[Any]] = {
        "data.name": ["photos"],
        "features.extractor": ["dinov2_small", "dinov2_base"],
        "features.image_size": [(252, 252)],
        "model.backbone": ["aligner"],
    }
    for key, choices in required.items():
        if values[key] not in choices:
            wanted = " or ".join(map(repr, choices))
            yield f"With model.task='locate', {key} must be {wanted}, not {values[key]!r}."
