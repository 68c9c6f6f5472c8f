"""Reads sizes from a Transformers `config.json`. Each function raises `ValueError` on a fault."""

from collections.abc import Mapping
from typing import Any

from medic_jax.pretrained.layers import Stack


def require_type(config: Any, *wanted: str) -> None:
    if (kind := config.get("model_type") if isinstance(config, dict) else None) not in wanted:
        raise ValueError(f"its model_type is {kind!r}, not {wanted[0]!r}")


def section(
    config: Mapping[str, Any], name: str, defaults: Mapping[str, float], fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns a section with its `defaults` filled in. `fixed` options may have no other value."""
    given = config.get(name) or {}
    if not isinstance(given, dict):
        raise ValueError(f"{name} is not a section")
    for key, only in fixed.items():
        if given.get(key, only) != only:
            raise ValueError(f"{name}.{key} is {given[key]!r}, and only {only!r} is supported")
    return given | {
        key: positive(f"{name}.{key}", given.get(key, default), type(default))
        for key, default in defaults.items()
    }


def positive(key: str, value: Any, kind: type) -> Any:
    if not (type(value) in (kind, int) and value > 0):
        raise ValueError(f"{key} is {value!r}, not a positive {kind.__name__}")
    return value


def stack(sizes: Mapping[str, Any], hidden: int, epsilon: float) -> Stack:
    width, heads = sizes["hidden_size"], sizes["num_attention_heads"]
    if width % heads:
        raise ValueError(f"a hidden_size of {width} does not split into {heads} heads")
    return Stack(width, hidden, sizes["num_hidden_layers"], heads, epsilon)
