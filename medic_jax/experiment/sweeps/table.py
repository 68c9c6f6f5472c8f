"""Reads the TOML files in `launch/`, each of which lists the rows ("arms") of one table."""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.checks import leaves
from medic_jax.config.settings import MAX_ROUTER_NOISE
from medic_jax.config.shipped import shipped, shipped_config
from medic_jax.errors import UserError, unknown_choice
from medic_jax.evaluation.trial import Trial
from medic_jax.io import files

EXTRAS = ("per_type", "parameters", "routing")


@dataclasses.dataclass(frozen=True)
class Arm:
    """One row of a table.

    Attributes:
        name: Its heading, or "" for the name of its method, such as `DIRL + MEDIC`.
        overrides: Settings by dotted key, the table's own included.
        start_from: An earlier arm, whose run of the same seed gives the initial weights.
        versus: An earlier arm to use as its baseline in significance tests, instead of the first.
        trial: How its runs are evaluated.
    """

    name: str
    overrides: Mapping[str, Any]
    start_from: str
    versus: str
    trial: Trial


@dataclasses.dataclass(frozen=True)
class Table:
    """A results table. Its first arm is the baseline.

    Attributes:
        configs: The config files that it runs on unless the user names another.
        show: Which of `EXTRAS` it has columns for.
    """

    path: Path
    title: str
    configs: tuple[str, ...]
    show: tuple[str, ...]
    arms: tuple[Arm, ...]

    @property
    def name(self) -> str:
        return self.path.stem


def paper_tables() -> dict[str, Path]:
    """Returns the files of the paper's tables by name, in the paper's order."""

    def order(path: Path) -> tuple[bool, int, str]:
        return not path.stem.startswith("s"), len(path.stem), path.stem

    return {path.stem: path for path in sorted(shipped("launch").glob("*.toml"), key=order)}


def find_table(argument: str) -> Table:
    """Reads a table given by a name such as `s4` or `S.4`, or by a file's path."""
    path, name = Path(argument).expanduser(), argument.lower().replace(".", "")
    if name in (known := paper_tables()):
        return read_table(known[name])
    if path.is_file():
        return read_table(path)
    if path.suffix.lower() == ".toml" or len(path.parts) > 1:
        raise UserError(f"There is no file {path}. Name a TOML file, or a table such as s4.")
    if name == "s11":
        raise UserError("Table S.11 trains nothing. Measure labels with `medic label --truth`.")
    raise unknown_choice("table", argument, known)


def read_table(path: Path) -> Table:
    try:
        # TOML does not accept a lone carriage return as a line ending.
        values = tomllib.loads(re.sub(r"\r+\n?", "\n", files.read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error
    try:
        return _table(path, values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _table(path: Path, values: Mapping[str, Any]) -> Table:
    _check_keys(values, ("title", "configs", "show", "set", "arm"))
    for extra in (show := _texts(values, "show")):
        if extra not in EXTRAS:
            raise unknown_choice("entry of `show`", extra, EXTRAS)
    entries = values.get("arm")
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) for e in entries)):
        raise UserError("It has no arms. Begin each row of the table with the line [[arm]].")

    shared, arms = _overrides(values), list[Arm]()
    for number, entry in enumerate(entries, 1):
        try:
            arms.append(_arm(entry, shared, [arm.name for arm in arms if arm.name]))
        except UserError as error:
            raise UserError(f"In arm {number}: {error}") from error
    configs = dict.fromkeys(_config(name, path.parent) for name in _texts(values, "configs"))
    return Table(path, _text(values, "title") or path.stem, tuple(configs), show, tuple(arms))


def _arm(entry: Mapping[str, Any], shared: Mapping[str, Any], earlier: Collection[str]) -> Arm:
    _check_keys(entry, ("name", "set", "start_from", "versus", "router_noise", "label_leak"))
    links = {key: _text(entry, key) for key in ("start_from", "versus")}
    for key, other in links.items():
        if other and other not in earlier:
            raise UserError(f"`{key}` must be the `name` of an arm above it, not {other!r}.")
    noise = entry.get("router_noise", 0)
    if type(noise) not in (int, float) or not 0 <= noise <= MAX_ROUTER_NOISE:
        raise UserError(f"`router_noise` must be a number from 0 to 1e6, not {noise!r}.")
    if not isinstance(leak := entry.get("label_leak", False), bool):
        raise UserError(f"`label_leak` must be true or false, not {leak!r}.")
    trial = Trial(router_noise=float(noise), label_leak=leak)
    return Arm(_text(entry, "name"), {**shared, **_overrides(entry)}, trial=trial, **links)


def _check_keys(values: Mapping[str, Any], known: Collection[str]) -> None:
    for key, value in values.items():
        if key not in known:
            hint = f" A setting begins with `set.`, as in set.{key}." * isinstance(value, dict)
            raise UserError(f"{unknown_choice('key', key, known)}{hint}")


def _text(values: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := values.get(key, ""), str):
        raise UserError(f"`{key}` must be text in quotes, not {value!r}.")
    return " ".join(value.split())


def _texts(values: Mapping[str, Any], key: str) -> tuple[str, ...]:
    value = values.get(key, [])
    items = [value] if isinstance(value, str) else value
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise UserError(f'`{key}` must be a list such as ["a", "b"], not {value!r}.')
    return tuple(items)


def _overrides(values: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(section := values.get("set", {}), dict):
        raise UserError("`set` must hold settings, as in set.model.medic.slots = 50.")
    overrides = {}
    for key, value in leaves(section):
        if key == "seed":
            raise UserError("An arm cannot set the seed. Give the seeds with --seeds.")
        if key in overrides:
            raise UserError(f"{key} is set twice. Keep one.")
        overrides[key] = _as_tuples(value)
    return overrides


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _config(name: str, beside: Path) -> str:
    """Resolves a `.py` path relative to the table's folder, and other names as built-in configs."""
    if name.partition(":")[0].endswith(".py"):
        return str(beside / Path(name).expanduser())
    path = shipped_config(name)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
