"""Validates plain config values, and converts them to frozen settings."""

import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from medic_jax.config.settings import LossSettings, NonNegative, Settings
from medic_jax.errors import UserError, unknown_choice

_KIND_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def freeze(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Settings:
    """Checks `values`, which are nested as `Settings` is.

    Args:
        values: A ConfigDict's contents, or the `config` of a run's `config.json`.
        defaults: By dotted key, the values for placeholders that the user left unset.
    """
    settings: Settings = _convert(values, Settings, "", defaults)
    for problem in _conflicts(settings):
        raise UserError(problem)
    return settings


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Returns the values of `settings` by dotted key."""
    flat = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            flat.update(flatten(value, f"{prefix}{field.name}."))
        else:
            flat[prefix + field.name] = value
    return flat


def replace_settings(settings: Any, changes: Mapping[str, Any]) -> Any:
    """Returns a copy of `settings` with the `changes`, which are given by dotted key."""
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        value = replace_settings(getattr(settings, name), {rest: value}) if rest else value
        settings = dataclasses.replace(settings, **{name: value})
    return settings


def _convert(value: Any, kind: Any, key: str, defaults: Mapping[str, Any]) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _convert_section(value, kind, key, defaults)
    if origin is typing.Annotated:
        value, rule = _convert(value, arguments[0], key, defaults), arguments[1]
        if not rule.holds(value):
            raise UserError(f"{key} must be {rule.wording}, not {value!r}.")
        return value
    if origin is typing.Literal:
        if value not in arguments:
            raise unknown_choice(key, str(value), arguments)
        return value
    if origin is tuple:
        if not isinstance(value, tuple | list):
            raise UserError(f"{key} must be a tuple such as '(a, b)', not {value!r}.")
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(value) != len(kinds):
            raise UserError(f"{key} needs {len(kinds)} values in a tuple, not {value!r}.")
        return tuple(_convert(v, k, key, defaults) for v, k in zip(value, kinds, strict=True))
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise UserError(f"{key} must be {_KIND_NAMES[kind]}, not {value!r}.")
    return value


def _convert_section(values: Any, schema: Any, key: str, defaults: Mapping[str, Any]) -> Any:
    if not isinstance(values, Mapping):
        raise UserError(f"{key} must be a section of settings, not {values!r}.")
    prefix = f"{key}." if key else ""
    kinds = typing.get_type_hints(schema, include_extras=True)
    if schema is LossSettings and (new := sorted(values.keys() - kinds.keys())):
        weights = {name: _convert(values[name], NonNegative, prefix + name, {}) for name in new}
        extra = tuple({**dict(values.get("extra") or ()), **weights}.items())
        values = {name: values.get(name) for name in kinds} | {"extra": extra}
    for name in values.keys() - kinds.keys():
        raise unknown_choice("setting", prefix + name, [prefix + known for known in kinds])
    converted = {}
    for field in dataclasses.fields(schema):
        path, value = prefix + field.name, values.get(field.name)
        if value is None:
            is_section = dataclasses.is_dataclass(kinds[field.name])
            value = {} if is_section else defaults.get(path, field.default)
        if value is dataclasses.MISSING:
            raise UserError(f"{path} is not set, and the backbone has no default for it.")
        converted[field.name] = _convert(value, kinds[field.name], path, defaults)
    return schema(**converted)


def _conflicts(settings: Settings) -> Iterator[str]:
    model, steps = settings.model, settings.train.steps
    if model.width % model.heads or model.width % 2:
        yield f"model.width ({model.width}) must be even and a multiple of model.heads."
    if model.word_width % 2:
        yield f"model.word_width ({model.word_width}) must be even, for its sines and cosines."
    if (warmup := settings.optimizer.warmup_steps) >= steps:
        yield f"optimizer.warmup_steps ({warmup}) must be below train.steps ({steps})."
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
    """The model for photographs needs masks, cells of 14 pixels, and no caption decoder."""
    values = flatten(settings)
    required: dict[str, list[Any]] = {
        "data.name": ["photos"],
        "features.extractor": ["dinov2_small", "dinov2_base"],
        "features.image_size": [(252, 252)],
        "model.backbone": ["aligner"],
        "train.start_from": [""],
        "train.self_critical_steps": [0],
        "train.patience": [0],
    }
    for key, choices in required.items():
        if values[key] not in choices:
            wanted = " or ".join(map(repr, choices))
            yield f"With model.task='locate', {key} must be {wanted}, not {values[key]!r}."
