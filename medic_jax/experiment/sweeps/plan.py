"""Turns a table's arms into validated runs. Arms with the same settings share a folder."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from medic_jax.config.checks import flatten, leaves
from medic_jax.config.flags import load_config
from medic_jax.config.settings import Role, Settings, keys_with
from medic_jax.errors import UserError
from medic_jax.evaluation.published import method_name
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.resolve import resolve
from medic_jax.experiment.sweeps import naming
from medic_jax.experiment.sweeps.runs import Run, as_flags
from medic_jax.experiment.sweeps.table import Arm, Table

logger = logging.getLogger(__name__)

# Overriding these for a whole sweep does not change the runs' folder names.
_IGNORED = keys_with(Role.PATH, Role.WEIGHTS, Role.INCIDENTAL)


@dataclasses.dataclass(frozen=True)
class Group:
    """An arm's runs, one for each seed."""

    name: str
    runs: Sequence[Run]
    trial: Trial
    versus: str


@dataclasses.dataclass(frozen=True)
class Plan:
    """The runs of one table on one config. They and their results are stored in `folder`.

    Attributes:
        overrides: The user's overrides that affect training. They apply to all arms.
    """

    table: Table
    config: str
    folder: Path
    groups: Sequence[Group]
    overrides: Mapping[str, Any]


class _BaseConfig:
    """A config file's own values, and the values `given` by the user's flags, by dotted key."""

    def __init__(self, config: str, flags: Sequence[str]) -> None:
        self.config = config
        # The flags come first, so that the defaults of their plug-ins' settings are plain values.
        changed = leaves(load_config(config, flags).to_dict()) if flags else ()
        self._plain = dict(leaves(load_config(config).to_dict()))
        self.given = {key: value for key, value in changed if value != self._plain.get(key)}

    def simplify(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Settings]:
        """Drops overrides that have no effect. Returns the rest, and the resolved settings."""
        config = load_config(self.config, as_flags(overrides))
        wanted, values, kept = resolve(config), dict(leaves(config.to_dict())), dict(overrides)
        for key in overrides:
            config.update_from_flattened_dict({key: self._plain.get(key)})
            with contextlib.suppress(UserError):  # The others may not be valid without it.
                if resolve(config) == wanted:
                    del kept[key]
                    continue
            config.update_from_flattened_dict({key: values[key]})
        return kept, wanted


def make_plans(
    table: Table, config: str | None, flags: Sequence[str], seeds: Sequence[int], workdir: Path
) -> list[Plan]:
    """Resolves every arm on `config`, or else on each of the table's own configs.

    Args:
        flags: The user's `--config.key=value`, which the arms' settings override.
    """
    configs = [config] if config else table.configs
    if not configs:
        raise UserError(f"{table.path} names no configs. Add --config=FILE.")
    if len({naming.config_folder(each) for each in configs}) < len(configs):
        raise UserError(f"{table.path} has two configs of one name. Rename one of the files.")
    plans = []
    for each in configs:
        base = _BaseConfig(each, flags)
        _check_given(base.given, table, several_configs=len(configs) > 1)
        folder = workdir.absolute() / naming.config_folder(each)
        overrides = {key: value for key, value in base.given.items() if key not in _IGNORED}
        plans.append(Plan(table, each, folder, _groups(table, base, seeds, folder), overrides))
    return plans


def distinct_runs(plans: Sequence[Plan]) -> list[Run]:
    """Lists each run once, after its parent, with the evaluations that any of its arms needs."""
    runs: dict[Path, Run] = {}
    for group in (group for plan in plans for group in plan.groups):
        for run in group.runs:
            trials = {*runs.get(run.folder, run).trials, group.trial} - {Trial()}
            runs[run.folder] = dataclasses.replace(run, trials=tuple(sorted(trials)))
    return list(runs.values())


def _check_given(given: Mapping[str, Any], table: Table, *, several_configs: bool) -> None:
    if "seed" in given:
        raise UserError("A sweep sets each run's seed. Use --seeds=0,1,2, not --config.seed.")
    for key, value in given.items():
        if several_configs and key in ("data.source", "data.types"):
            raise UserError(
                f"{table.name} covers several datasets, which cannot share one {key}. "
                f"Run one at a time, as in --config={table.configs[0]}."
            )
        if any(arm.overrides.get(key, value) != value for arm in table.arms):
            logger.warning("--config.%s does not apply where %s sets it.", key, table.name)


def _groups(table: Table, base: _BaseConfig, seeds: Sequence[int], folder: Path) -> list[Group]:
    groups: dict[str, Group] = {}
    for number, arm in enumerate(table.arms, 1):
        try:
            parents = groups[arm.start_from].runs if arm.start_from else ()
            by_seed = {run.settings.seed: run for run in parents}
            group = _group(arm, base, by_seed, seeds, folder)
            if group.name in groups:
                raise UserError(f"An earlier arm is also called {group.name!r}. Give it a `name`.")
        except UserError as error:
            raise UserError(f"Arm {arm.name or number!r} of {table.path}: {error}") from error
        groups[group.name] = group
    return list(groups.values())


def _group(
    arm: Arm, base: _BaseConfig, parents: Mapping[int, Run], seeds: Sequence[int], folder: Path
) -> Group:
    def start(seed: int) -> dict[str, str]:
        return {"train.start_from": str(parents[seed].folder)} if parents else {}

    overrides, settings = base.simplify({**base.given, **arm.overrides, **start(seeds[0])})
    model, values = settings.model, flatten(settings)
    if arm.trial.router_noise and not model.use_medic:
        raise UserError("`router_noise` needs a router. Add set.model.use_medic = true.")
    if arm.trial.label_leak and not (model.has_experts and model.recipe == "released"):
        raise UserError('`label_leak` needs MEDIC with set.model.recipe = "released".')

    shared = [key for key in _IGNORED if base.given.get(key) == overrides.get(key)]
    unnamed = ("plugins", *keys_with(Role.METHOD), *shared, *start(seeds[0]))
    changes = {key: values.get(key, x) for key, x in overrides.items() if key not in unnamed}
    origin = parents[seeds[0]].folder.parent.name if parents else ""
    folder /= naming.arm_folder(model, changes, origin)
    runs = []
    for seed in seeds:
        own = {**overrides, **start(seed), "seed": seed}
        # Parse the overrides as flags, so that a printed command matches what the sweep runs.
        settings = resolve(load_config(base.config, as_flags(own)), folder / f"seed{seed}")
        if settings.model.locates:
            raise UserError(
                "A sweep compares caption scores, which the model for photographs lacks."
            )
        parent = parents[seed].folder if parents else None
        runs.append(Run(folder / f"seed{seed}", base.config, own, settings, parent))
    heading = arm.name or method_name(model.backbone, model.use_medic)
    return Group(heading, runs, arm.trial, arm.versus)
