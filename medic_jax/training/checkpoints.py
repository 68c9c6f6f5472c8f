"""Orbax checkpoints: the two latest, and the best on validation."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from medic_jax import devices
from medic_jax.errors import UserError
from medic_jax.training.step import TrainState


def _score(metrics: dict[str, float]) -> float:
    return metrics["CIDEr"]


class Checkpoints:
    """Saves in the background; leaving the `with` block waits for that."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        # With max_to_keep and best_fn, Orbax would delete the latest step.
        keep = policies.AnyPreservationPolicy(
            [
                policies.LatestN(2),
                policies.BestN(get_metric_fn=_score, n=1, keep_checkpoints_without_metrics=False),
            ]
        )
        options = ocp.CheckpointManagerOptions(
            best_fn=_score,
            preservation_policy=keep,
            read_only=read_only,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    def latest_step(self) -> int:
        """0 if nothing has been saved."""
        return self._manager.latest_step() or 0

    def best_step(self) -> int:
        """The step with the highest validation CIDEr, or the latest if none was validated."""
        return self._manager.best_step() or self.latest_step()

    def save(self, state: TrainState, cider: float | None) -> None:
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(state.params),
            optimizer=ocp.args.StandardSave(state.optimizer),
        )
        metrics = None if cider is None else {"CIDEr": float(cider)}
        self._manager.save(int(state.step), args=items, metrics=metrics)

    def save_params(self, step: int, params: Any) -> None:
        """Saves weights that can caption, but from which no training can resume."""
        self._manager.save(step, args=ocp.args.Composite(params=ocp.args.StandardSave(params)))

    def restore_state(self, step: int, shapes: TrainState) -> TrainState:
        restored = self._restore(step, params=shapes.params, optimizer=shapes.optimizer)
        step_array = jax.device_put(jnp.array(step, jnp.int32), devices.replicated())
        return TrainState(step_array, restored["params"], restored["optimizer"])

    def restore_params(self, step: int, shapes: Any) -> Any:
        return self._restore(step, params=shapes)["params"]

    def _restore(self, step: int, **shapes: Any) -> Any:
        """Restores onto today's devices, however many the checkpoint was saved from."""
        sharding = devices.replicated()
        targets = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), shapes
        )
        items = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**items))
        except Exception as error:  # Orbax passes on whatever its storage layers raise.
            raise UserError(
                f"Cannot read the checkpoint {self._manager.directory / str(step)} "
                f"({str(error).strip()[:200]}). Copy it again, or delete it to use another."
            ) from error
