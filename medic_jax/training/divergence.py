"""Stops a run whose numbers are no longer finite, before they are logged or saved."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.errors import UserError
from medic_jax.storage.saved import Window
from medic_jax.training.state import TrainState


def finite_metrics(window: Sequence[Mapping[str, Any]], step: int) -> Window:
    """Waits for the metrics of the steps up to `step`. Returns them as floats if all are finite."""
    fetched = [{name: float(x) for name, x in each.items()} for each in jax.device_get(window)]
    for at, metrics in enumerate(fetched, step - len(fetched) + 1):
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise _diverged(at, broken)
    return fetched


def check_state(state: TrainState, step: int) -> None:
    """Checks that the state is finite. A finite loss only vouches for the state before the step."""
    trees = {"the weights": state.params, "the optimiser's state": state.optimizer}
    if broken := [name for name, tree in trees.items() if not _is_finite(tree)]:
        raise _diverged(step, broken)


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _diverged(step: int, broken: Sequence[str]) -> UserError:
    return UserError(
        f"Training diverged by step {step}, where these are not finite: {', '.join(broken)}. "
        "Earlier checkpoints are kept. Start a new run, with --workdir=ANOTHER_FOLDER and a lower "
        "optimizer.learning_rate or optimizer.clip_norm=1."
    )
