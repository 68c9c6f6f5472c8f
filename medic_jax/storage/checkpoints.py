"""Orbax checkpoints that survive a kill, a full disk and damage.

A checkpoint gets its plain name, such as `40`, in one rename once it is whole and sealed, and
loses it in one rename before it is deleted. No other name is ever read.
"""

import concurrent.futures
import contextlib
import itertools
import logging
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.runtime import devices, exhaustion, hosts
from medic_jax.storage import checksums
from medic_jax.storage.checksums import DamageError
from medic_jax.storage.saved import Saved, Window, read_saved, steps_in, worth_keeping

logger = logging.getLogger(__name__)


def restore_best(folder: Path, shapes: Any) -> tuple[int, Any, bool]:
    """The step and weights of the best whole checkpoint, and whether a better may be damaged.

    This writes nothing, so it may run beside training.
    """
    steps, damage = steps_in(folder), dict[int, str]()
    candidates, chosen = [], None
    try:
        for step in steps:
            with _noting_damage(damage, step):
                candidates.append(read_saved(folder / str(step)))
        for saved in sorted(candidates, key=lambda one: one.merit, reverse=True):
            with _noting_damage(damage, saved.step):
                _verify(folder, saved)
                chosen = saved.step, _restore(folder, saved, params=shapes)["params"]
                break
    except (OSError, UserError):
        if steps_in(folder) == steps:
            raise
    if (damage or not chosen) and steps_in(folder) != steps:  # Training pruned what we read.
        return restore_best(folder, shapes)
    if not chosen:
        raise _none_whole(folder, damage)
    for step, reason in damage.items():
        message = "The checkpoint %s is damaged (%s). Using the best of the others, step %d."
        logger.warning(message, folder / str(step), reason, chosen[0])
    return *chosen, bool(damage)


class Checkpoints:
    """The one writer of a folder. It saves in the background; leaving the `with` block waits.

    On several hosts, all make the same calls, and the first alone renames and deletes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._kept: list[Saved] = []
        self._pending: concurrent.futures.Future[None] | None = None
        self._committer = concurrent.futures.ThreadPoolExecutor(1, "checkpoint")
        # If a folder could not be made in the background, Orbax would wait minutes for it.
        options = ocp.options.AsyncOptions(create_directories_asynchronously=False)
        self._orbax = ocp.AsyncCheckpointer(_handler(), async_options=options)

    def __enter__(self) -> "Checkpoints":
        if hosts.is_first():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._remove_drafts()
        hosts.meet()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._wait()
        finally:
            self._committer.shutdown()
        if kind is None:
            self._orbax.close()

    def recover(self, shapes: Any) -> Saved | None:
        """Checks every checkpoint, sets the damaged ones aside, and returns the latest."""
        damage: dict[int, str] = {}
        for step in steps_in(self._folder):
            with _noting_damage(damage, step):
                saved = read_saved(self._folder / str(step))
                _verify(self._folder, saved)
                if not saved.sealed:  # Only reading it can tell.
                    self.restore_state(saved, shapes)
                self._kept.append(saved)
        if damage and not self._kept:  # Left in place, or the next attempt would start afresh.
            raise _none_whole(self._folder, damage)
        hosts.meet()
        if hosts.is_first():
            for step, reason in damage.items():
                logger.warning(
                    "The checkpoint %s is damaged (%s). It is set aside as %s, and the run goes "
                    "on from step %d.",
                    self._folder / str(step),
                    reason,
                    self._set_aside(step),
                    self._kept[-1].step,
                )
        self._prune()
        hosts.meet()
        return self._kept[-1] if self._kept else None

    def restore_state(self, saved: Saved, shapes: Any) -> Any:
        restored = _restore(self._folder, saved, params=shapes.params, optimizer=shapes.optimizer)
        step = jax.device_put(jnp.array(saved.step, jnp.int32), devices.replicated())
        return shapes._replace(step=step, **restored)

    def best_step(self) -> int:
        self._wait()
        return max(self._kept, key=lambda one: one.merit).step

    def save(self, state: Any, cider: float | None) -> None:
        saved = Saved(int(state.step), None if cider is None else float(cider))
        self._save(saved, params=state.params, optimizer=state.optimizer)

    def save_interim(self, state: Any, window: Window) -> None:
        """Saves between two scheduled checkpoints, with the metrics that are not yet logged."""
        saved = Saved(int(state.step), interim=True, window=window)
        self._save(saved, params=state.params, optimizer=state.optimizer)

    def save_params(self, step: int, params: Any) -> None:
        """Saves weights that can caption, but from which no training can resume."""
        self._save(Saved(step), params=params)

    def check(self) -> None:
        """Raises the error of a save that has failed, without waiting for one that has not."""
        if self._pending and self._pending.done():
            self._pending.result()

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()
            self._pending = None
            hosts.meet()

    def _save(self, saved: Saved, **trees: Any) -> None:
        self._wait()
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        items["progress"] = ocp.args.JsonSave({"interim": saved.interim, "window": saved.window})
        if saved.cider is not None:
            items["metrics"] = ocp.args.JsonSave({"CIDEr": saved.cider})
        draft = self._folder / f"{saved.step}.draft"
        with self._explaining_full_disk(saved.step):
            self._orbax.save(draft, args=ocp.args.Composite(**items))
        self._pending = self._committer.submit(self._commit, saved, draft)

    def _commit(self, saved: Saved, draft: Path) -> None:
        with self._explaining_full_disk(saved.step):
            self._orbax.wait_until_finished()
            if hosts.is_first():
                checksums.seal(draft)
                draft.rename(self._folder / str(saved.step))
                files.sync(self._folder)
        self._kept.append(saved)
        self._prune()

    def _prune(self) -> None:
        before, self._kept = self._kept, worth_keeping(self._kept)
        for saved in before:
            if saved not in self._kept and hosts.is_first():
                path = self._folder / str(saved.step)
                with contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(path.rename(path.with_suffix(".pruned")))

    def _set_aside(self, step: int) -> str:
        names = (f"{step}.damaged{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        name = next(name for name in names if not (self._folder / name).exists())
        (self._folder / str(step)).rename(self._folder / name)
        return name

    def _remove_drafts(self) -> bool:
        """Returns whether there were any."""
        patterns = "*.draft", "*.pruned", "*.orbax-checkpoint-tmp*"
        drafts = [path for pattern in patterns for path in self._folder.glob(pattern)]
        for path in drafts:
            shutil.rmtree(path, ignore_errors=True)
        return bool(drafts)

    @contextlib.contextmanager
    def _explaining_full_disk(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (cause := exhaustion.full_disk(error)):
                raise
            _await_writers()
            # TensorStore's own writes can outlast those, and make folders anew.
            for _ in range(10):
                if not (hosts.is_first() and self._remove_drafts()):
                    break
                time.sleep(0.3)
            resume = f"resumes from step {self._kept[-1].step}" if self._kept else "starts again"
            raise UserError(
                f"Cannot save step {step} in {self._folder}: {cause}. Make room on that disk, "
                f"and the same command {resume}."
            ) from error


def _handler() -> ocp.CompositeCheckpointHandler:
    """Lays a checkpoint out as Orbax's `CheckpointManager` does, which can therefore read it."""
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add("metrics", ocp.args.JsonSave, ocp.JsonCheckpointHandler(filename="metrics"))
    return ocp.CompositeCheckpointHandler(handler_registry=registry)


def _await_writers(seconds: float = 30) -> None:
    """Orbax reports the first failure while its other threads still write to the draft."""
    deadline = time.monotonic() + seconds
    for thread in threading.enumerate():
        if type(thread).__module__.startswith("orbax.") and thread.is_alive():
            # Its own `join` would raise the failure again.
            threading.Thread.join(thread, max(0, deadline - time.monotonic()))


@contextlib.contextmanager
def _noting_damage(damage: dict[int, str], step: int) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        damage[step] = str(error)


def _none_whole(folder: Path, damage: dict[int, str]) -> UserError:
    reasons = "".join(f"\n  {step}: {reason}" for step, reason in sorted(damage.items()))
    return UserError(
        f"Every checkpoint in {folder} is damaged:{reasons}\nRestore one from a copy, or start a "
        "new run with --workdir=ANOTHER_FOLDER."
    )


def _verify(folder: Path, saved: Saved) -> None:
    (checksums.verify if saved.sealed else checksums.check_access)(folder / str(saved.step))


def _restore(folder: Path, saved: Saved, **shapes: Any) -> Any:
    """Restores onto today's devices, however many the checkpoint was saved from."""
    path, sharding = folder.resolve() / str(saved.step), devices.replicated()
    targets = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), shapes
    )
    items = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as orbax:
            return orbax.restore(path, args=ocp.args.Composite(**items))
    except Exception as error:  # Orbax passes on whatever its storage layers raise.
        if exhaustion.out_of_memory(error):
            raise
        reason = " ".join(str(error).split())[:200]
        if not saved.sealed:
            raise DamageError(reason) from error
        raise UserError(
            f"The checkpoint {path} is whole, but cannot be loaded into the run's model "
            f"({reason}). Use the config.json, model.json and package versions that it had."
        ) from error
