"""Lets a faster form of a function take its place, without its callers knowing."""

import contextlib
import contextvars
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Replacements = Mapping[Callable[..., Any], Callable[..., Any]]

_ACTIVE: contextvars.ContextVar[Replacements] = contextvars.ContextVar("replacements")


def replaceable(plain: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that `models/fast/` may replace. Read it as if it had no decorator."""

    @functools.wraps(plain)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        replacement = _ACTIVE.get(_fast_forms()).get(call)
        result = replacement(*args, **kwargs) if replacement else NotImplemented
        return plain(*args, **kwargs) if result is NotImplemented else result

    return call


@contextlib.contextmanager
def replacing(replacements: Replacements) -> Iterator[None]:
    """Uses `replacements` in place of the fast forms. With `{}`, a block runs the plain code."""
    token = _ACTIVE.set(replacements)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def _fast_forms() -> Replacements:
    """Imported late, because that table names the functions that this module decorates."""
    return importlib.import_module("medic_jax.models.fast").FAST_FORMS
