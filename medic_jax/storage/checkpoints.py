"""Checkpoints through Orbax's `CheckpointManager`, with checksums and recovery from damage.

A checkpoint has its plain name, such as `40`, only while it is complete. No other name is read.
"""

import contextlib
import functools
import itertools
import logging
import operator
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.runtime import devices, exhaustion, hosts
from medic_jax.storage import checksums
from medic_jax.storage.checksums import DamageError
from medic_jax.storage.saved import Saved, Window, read_saved, steps_in

logger = logging.getLogger(__name__)

_CIDER = operator.itemgetter("CIDEr")
_BEST = policies.BestN(get_metric_fn=_CIDER, n=1, keep_checkpoints_without_metrics=False)
_RETENTION = policies.AnyPreservationPolicy([policies.LatestN(2), _BEST])


def restore_best(folder: Path, shapes: Any) -> tuple[int, Any, bool]:
    """Returns the step and weights of the best intact checkpoint, and whether any is damaged.

    This writes nothing, so it may run beside training. It cannot ask `CheckpointManager`, which
    fails to open a folder in which one checkpoint's metrics are damaged.
    """
    steps, damage = steps_in(folder), dict[int, str]()
    candidates, chosen = [], None
    try:
        for step in steps:
            with _noting_damage(damage, step):
                candidates.append(read_saved(folder / str(step)))
        for saved in sorted(candidates, key=lambda one: one.rank, reverse=True):
            with _noting_damage(damage, saved.step):
                checksums.verify(folder / str(saved.step))
                chosen = saved.step, _restore(folder, saved, params=shapes)["params"]
                break
    except (OSError, UserError):
        if steps_in(folder) == steps:
            raise
    if (damage or not chosen) and steps_in(folder) != steps:  # Training pruned what we read.
        return restore_best(folder, shapes)
    if not chosen:
        raise _all_damaged_error(folder, damage)
    for step, reason in damage.items():
        message = "The checkpoint %s is damaged (%s). Using the best of the others, step %d."
        logger.warning(message, folder / str(step), reason, chosen[0])
    return *chosen, bool(damage)


class Checkpoints:
    """A folder's only writer. It keeps the two latest checkpoints, and the best by CIDEr.

    It saves in the background, and leaving the `with` block waits. All hosts make the same calls.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._retention = _Retention()
        self._saving: int | None = None

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        """The manager is opened lazily, because `recover` must first move damaged steps away."""
        options = ocp.CheckpointManagerOptions(
            best_fn=_CIDER,
            preservation_policy=self._retention,
            temporary_path_class=_ChecksummedPath,
            todelete_subdir="old.pruned",  # Pruning renames, so no reader sees half a checkpoint.
            # If a folder could not be made in the background, Orbax would wait minutes for it.
            async_options=ocp.options.AsyncOptions(
                create_directories_asynchronously=False, barrier_sync_fn=_barrier
            ),
        )
        return ocp.CheckpointManager(self._folder, options=options)

    def __enter__(self) -> "Checkpoints":
        self._folder.mkdir(parents=True, exist_ok=True)
        self._remove_leftovers()
        hosts.meet()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with contextlib.suppress(*(Exception,) if kind else ()):  # The first error is the cause.
            self._wait()
        if kind is None and "_manager" in vars(self):
            self._manager.close()

    def recover(self, shapes: Any) -> Saved | None:
        """Checks every checkpoint, sets the damaged ones aside, and returns the latest."""
        intact, damage = [], dict[int, str]()
        for step in steps_in(self._folder):
            with _noting_damage(damage, step):
                checksums.verify(self._folder / str(step))
                intact.append(read_saved(self._folder / str(step)))
        if damage and not intact:  # They stay in place, or the next attempt would start afresh.
            raise _all_damaged_error(self._folder, damage)
        hosts.meet()
        for step, reason in damage.items() if hosts.is_first() else ():
            logger.warning(
                "The checkpoint %s is damaged (%s). It is set aside as %s, and the run goes on "
                "from step %d.",
                self._folder / str(step),
                reason,
                self._set_aside(step),
                intact[-1].step,
            )
        hosts.meet()
        self._retention.interim.update(saved.step for saved in intact if saved.interim)
        return intact[-1] if intact else None

    def restore_state(self, saved: Saved, shapes: Any) -> Any:
        """Restores the `TrainState` that has these `shapes`."""
        path = self._manager.directory / str(saved.step)

        def restore(item: str, tree: Any) -> Any:
            return _restore(self._folder, saved, **{item: tree})[item]

        with _explaining_misfit(path):
            stored = ocp.StandardCheckpointHandler().metadata(path / "optimizer").tree
        return shapes._replace(
            step=jax.device_put(jnp.array(saved.step, jnp.int32), devices.replicated()),
            params=restore("params", shapes.params),
            optimizer=_restore_optimizer(
                shapes.optimizer, stored, lambda x: restore("optimizer", x)
            ),
        )

    def best_step(self) -> int:
        return self._manager.best_step() or self._manager.latest_step()

    def save(self, state: Any, cider: float | None) -> None:
        saved = Saved(int(state.step), None if cider is None else float(cider))
        self._save(saved, params=state.params, optimizer=state.optimizer)

    def save_interim(self, state: Any, window: Window) -> None:
        """Saves between two scheduled checkpoints, with the metrics that are not yet logged."""
        saved = Saved(int(state.step), interim=True, window=window)
        self._retention.interim.add(saved.step)
        self._save(saved, params=state.params, optimizer=state.optimizer)

    def save_params(self, step: int, params: Any) -> None:
        """Saves weights that can caption, but from which no training can resume."""
        self._save(Saved(step), params=params)

    def check(self) -> None:
        """Raises the error of a failed background save. It does not wait for one in progress."""
        if self._saving is not None and not self._manager.is_saving_in_progress():
            self._wait()

    def _save(self, saved: Saved, **trees: Any) -> None:
        self._wait()
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        items["progress"] = ocp.args.JsonSave({"interim": saved.interim, "window": saved.window})
        metrics = None if saved.cider is None else {"CIDEr": saved.cider}
        with self._explaining_full_disk(saved.step):
            self._manager.save(
                saved.step, args=ocp.args.Composite(**items), metrics=metrics, force=True
            )
        self._saving = saved.step

    def _wait(self) -> None:
        step, self._saving = self._saving, None
        if step is not None:
            with self._explaining_full_disk(step):
                self._manager.wait_until_finished()
            self._remove_leftovers()

    def _set_aside(self, step: int) -> str:
        names = (f"{step}.damaged{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        name = next(name for name in names if not (self._folder / name).exists())
        (self._folder / str(step)).rename(self._folder / name)
        return name

    def _remove_leftovers(self) -> bool:
        """Deletes pruned and unfinished checkpoints, and returns whether there were any."""
        patterns = ("*.draft", "*.pruned", "*.orbax-checkpoint-tmp*") if hosts.is_first() else ()
        paths = [path for pattern in patterns for path in self._folder.glob(pattern)]
        for path in paths:
            shutil.rmtree(path, ignore_errors=True)
        return bool(paths)

    @contextlib.contextmanager
    def _explaining_full_disk(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (cause := exhaustion.full_disk(error)):
                raise
            _await_writers()
            for _ in range(10):  # TensorStore may still be writing, and recreate the folders.
                if not self._remove_leftovers():
                    break
                time.sleep(0.3)
            kept = steps_in(self._folder)
            resume = f"resumes from step {kept[-1]}" if kept else "starts again"
            raise UserError(
                f"Cannot save step {step} in {self._folder}: {cause}. Make room on that disk, "
                f"and the same command {resume}."
            ) from error


class _Retention:
    """Applies `_RETENTION` to scheduled checkpoints, and keeps an interim one only while newest.

    A run therefore ends with the same checkpoints, however often it was stopped.
    """

    def __init__(self) -> None:
        self.interim: set[int] = set()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        scheduled = [one for one in checkpoints if one.step not in self.interim]
        kept = itertools.compress(scheduled, _RETENTION.should_preserve(scheduled, context=context))
        steps = {one.step for one in (*kept, checkpoints[-1])}
        return [one.step in steps for one in checkpoints]


class _ChecksummedPath(ocp.path.atomicity.AtomicRenameTemporaryPath):
    """Has Orbax commit a step as `N.draft`, which becomes `N` once its checksums are written."""

    @classmethod
    def from_final(cls, final_path: Any, **options: Any) -> Any:
        is_step = final_path.name.isdecimal()  # Otherwise it is an item inside a step.
        return super().from_final(final_path.with_suffix(".draft" * is_step), **options)

    async def finalize(self) -> None:
        await super().finalize()
        if (draft := Path(self.get_final())).suffix == ".draft":
            checksums.seal(draft)
            draft.rename(draft.with_suffix(""))
            files.sync(draft.parent)


def _barrier(*, key: str, timeout_ms: int) -> None:
    """Skips the barrier at which the manager would hold a failed save's error for 20 minutes.

    That barrier only tells all hosts that a save has ended, and the other hosts never reach it.
    """
    if "MultiHostValueHolder" not in key:
        ocp.multihost.get_barrier_sync_fn()(key=key, timeout_ms=timeout_ms)


def _await_writers(seconds: float = 30) -> None:
    """Waits for Orbax's threads, which may still write to the draft after one has failed."""
    deadline = time.monotonic() + seconds
    for thread in threading.enumerate():
        if type(thread).__module__.startswith("orbax.") and thread.is_alive():
            # Orbax's override of `join` would raise the failure again.
            threading.Thread.join(thread, max(0, deadline - time.monotonic()))


@contextlib.contextmanager
def _noting_damage(damage: dict[int, str], step: int) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        damage[step] = str(error)


def _all_damaged_error(folder: Path, damage: dict[int, str]) -> UserError:
    reasons = "".join(f"\n  {step}: {reason}" for step, reason in sorted(damage.items()))
    return UserError(
        f"Every checkpoint in {folder} is damaged:{reasons}\nRestore one from a copy, or start a "
        "new run with --workdir=ANOTHER_FOLDER."
    )


def _restore(folder: Path, saved: Saved, **shapes: Any) -> Any:
    """Restores onto the present devices, however many the checkpoint was saved from."""
    path, sharding = folder.resolve() / str(saved.step), devices.replicated()
    targets = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), shapes
    )
    items = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
    with _explaining_misfit(path), ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as orbax:
        return orbax.restore(path, args=ocp.args.Composite(**items))


def _restore_optimizer(shapes: Any, stored: Any, restore: Callable[[Any], Any]) -> Any:
    """Restores an optimiser's state of these `shapes`, from a checkpoint with the tree `stored`.

    Muon once updated the experts' stacked biases, which Adam does now. Muon's momentum becomes
    Adam's, and its mean square stands in for the second moment, which Muon does not keep.
    This is not in `upgrade.py`, whose libraries the GPU check must do without.
    """
    from optax import MaskedNode  # Optax is slow to import, and captioning does without it.

    def by_name(tree: Any) -> dict[str, Any]:
        leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, MaskedNode))
        return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}

    structure = jax.tree.structure(shapes, is_leaf=lambda x: isinstance(x, MaskedNode))
    state, saved = by_name(shapes), by_name(stored)
    moved = [
        (name, adams := name.replace("/muon/", "/adam/"), adams.replace("/mu/", "/nu/"))
        for name, leaf in state.items()
        if "/muon/" in name and isinstance(leaf, MaskedNode) and name in saved
    ]
    for momentum, first, second in moved:
        state |= {momentum: state[first], first: MaskedNode(), second: MaskedNode()}
    state = by_name(restore(jax.tree.unflatten(structure, state.values())))
    for momentum, first, second in moved:
        mean_square = jnp.full_like(state[momentum], (state[momentum] ** 2).mean())
        state |= {momentum: MaskedNode(), first: state[momentum], second: mean_square}
    return jax.tree.unflatten(structure, state.values())


@contextlib.contextmanager
def _explaining_misfit(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax passes on whatever its storage layers raise.
        if exhaustion.out_of_memory(error):
            raise
        reason = " ".join(str(error).split())[:200]
        raise UserError(
            f"The checkpoint {path} is whole, but cannot be loaded into the run's model "
            f"({reason}). Use the config.json, model.json and package versions that it had."
        ) from error
