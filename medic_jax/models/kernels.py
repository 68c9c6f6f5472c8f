"""The computations that have more than one form. A module calls them through its `kernels`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from medic_jax.models import attention, ops


@dataclasses.dataclass(frozen=True)
class Kernels:
    """The defaults are the plain forms. `models/fast/` has faster ones with the same results.

    Attributes:
        factored_outputs: Stands in for MEDIC's `ExpertOutputs`, given the experts' addresses and
            values, so that their product is never built.
        read_memories: Runs all of MEDIC's memory experts at once, given the tokens, the keys, the
            values and the temperature. It returns None where that would be no faster.
    """

    project: Callable[..., jax.Array] = ops.project
    convolve: Callable[..., jax.Array] = ops.convolve
    match_tokens: Callable[..., jax.Array] = ops.match_tokens
    attend: Callable[..., jax.Array] = attention.attend
    attend_with_dropout: Callable[..., jax.Array] = attention.attend_with_dropout
    factored_outputs: Callable[..., Any] | None = None
    read_memories: Callable[..., Any] | None = None


PLAIN = Kernels()
