"""Batch statistics, such as `nn.BatchNorm`'s, which are kept among a model's parameters.

They are the entry `params["batch_stats"]`, so whatever saves, averages, freezes or copies the
parameters does the same to them. A model that has none has no such entry.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

STATISTICS = "batch_stats"


def without_statistics(params: Any) -> Any:
    if not (isinstance(params, Mapping) and STATISTICS in params):
        return params
    return {name: value for name, value in params.items() if name != STATISTICS}


def with_statistics(params: Any, source: Mapping[str, Any]) -> Any:
    """Gives `params` the statistics of `source`, if it has any."""
    return {**params, STATISTICS: source[STATISTICS]} if source.get(STATISTICS) else params


class WholeModel(nn.Module):
    """A top-level module, whose `apply` hands the statistics to Flax as their own collection."""

    @nn.nowrap
    def apply(self, variables: Any, *args: Any, **kwargs: Any) -> Any:
        if STATISTICS in (params := variables.get("params", {})):
            statistics = jax.lax.stop_gradient(params[STATISTICS])
            variables = {**variables, "params": without_statistics(params), STATISTICS: statistics}
        return super().apply(variables, *args, **kwargs)
