"""Groups runs and prediction files into the systems of one comparison."""

import collections
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from medic_jax.config.checks import flatten
from medic_jax.config.settings import Role, keys_with
from medic_jax.errors import UserError, abridge
from medic_jax.evaluation.answer_key import AnswerKey, read_both_sides
from medic_jax.evaluation.matching import match_records
from medic_jax.evaluation.published import method_name
from medic_jax.evaluation.tokenizer import tokenize
from medic_jax.io.caption_files import read_captions
from medic_jax.io.columns import DEFAULT_READING, Reading
from medic_jax.io.files import read_json
from medic_jax.io.ids import id_key
from medic_jax.storage.run_folder import RunFolder

# Runs that differ in no other setting are repeats of one system.
_IGNORED_SETTINGS = ("seed", *keys_with(Role.READING, Role.INCIDENTAL))


@dataclasses.dataclass(frozen=True)
class Source:
    """A run or a file of predictions."""

    path: Path
    name: str  # The name of the system that the user put it in, or "".
    predictions: Path
    references: Path | None
    settings: Mapping[str, Any]  # A run's settings by dotted key; empty for a file.

    @property
    def seed(self) -> int | None:
        return self.settings.get("seed")

    @property
    def method(self) -> str:
        return method_name(*(self.settings[key] for key in keys_with(Role.METHOD)))


@dataclasses.dataclass(frozen=True)
class System:
    """Repeats of one system in order of seed, with the captions of each."""

    name: str
    sources: Sequence[Source]
    captions: Sequence[Mapping[str, str]]
    uses_labels: bool = False

    def sentence_right(self, ids: Collection[str]) -> list[list[bool]] | None:
        """Each run's stored verdicts on `ids`, or None unless a dataset's judge gave them all."""
        verdicts = []
        for source in self.sources:
            # A lone file's captions may have been edited since they were judged.
            rows = read_json(source.predictions) if source.settings else []
            judged = [row for row in rows if isinstance(row, dict) and "sentence_right" in row]
            right = {row["image_id"]: row["sentence_right"] for row in judged}
            if not right.keys() >= set(ids):
                return None
            verdicts.append([right[key] for key in ids])
        return verdicts


@dataclasses.dataclass(frozen=True)
class Lineup:
    """Systems on one test set. The first is the baseline."""

    systems: Sequence[System]
    key: AnswerKey
    warnings: Sequence[str]


def locate(argument: str, split: str = "test") -> Source:
    """Parses an argument of the form `PATH` or `NAME=PATH`."""
    name, _, text = argument.partition("=")
    if not text or Path(argument).expanduser().exists():
        name, text = "", argument
    path = Path(text).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a run's folder or a file of predictions.")
    if not path.is_dir():
        return Source(path, name, path, None, {})
    run = RunFolder(path)
    settings, predictions = flatten(run.read_settings()), run.predictions(split)
    settings |= {f"{entry['name']}.code": entry["digest"][:8] for entry in run.plugins.read()}
    if not predictions.is_file():
        raise UserError(
            f"{path} has no predictions for {split!r}. Finish its training, or run `medic eval`."
        )
    references = run.references(split.partition("_")[0])  # Also for `test_beam3`.
    return Source(path, name, predictions, references if references.is_file() else None, settings)


def line_up(
    sources: Sequence[Source],
    references: Sequence[Path] = (),
    type_map: Path | None = None,
    taxonomy: str | None = None,
    unmatched: str = "error",
    multi_change: bool = False,
    reading: Reading = DEFAULT_READING,
) -> Lineup:
    """Reads every source's captions, and refuses sources whose test sets differ.

    If any source is a multi-change run, all are scored as multi-change.
    """
    multi = [source for source in sources if source.settings.get("data.multi_change")]
    own = [source.references for source in (*multi, *sources) if source.references]
    if not references and not own:
        raise UserError("There are no references to score against. Add --references=FILE.")
    paths, is_multi = [source.predictions for source in sources], multi_change or bool(multi)
    opened, key = read_both_sides(
        paths, references or own[:1], type_map, taxonomy, is_multi, reading
    )
    _check_same_test_set(sources)
    matched = {file.path: match_records(file, key.names, unmatched) for file in opened}
    first = matched[sources[0].predictions].captions
    for path, match in matched.items():
        if odd := sorted(first.keys() ^ match.captions.keys()):
            raise _mismatch_error(sources[0].predictions, path, f"only one has {abridge(odd)}")
    key = key.only(first)
    systems = []
    for name, group in _group(sources).items():
        own_matches = [matched[source.predictions] for source in group]
        leaked = any(match.uses_labels for match in own_matches)
        systems.append(System(name, group, [match.captions for match in own_matches], leaked))
    warnings = [warning for match in matched.values() for warning in match.warnings]
    return Lineup(systems, key, [*warnings, *key.warnings()])


def _check_same_test_set(sources: Sequence[Source]) -> None:
    test_sets = {s.path: _test_set(s.references) for s in sources if s.references}
    for path, ours in list(test_sets.items())[1:]:
        first, theirs = next(iter(test_sets.items()))
        if odd := sorted(ours.keys() ^ theirs.keys()):
            raise _mismatch_error(first, path, f"only one has {abridge(odd)}")
        if odd := [key for key in ours if ours[key] != theirs[key]]:
            raise _mismatch_error(first, path, f"their references differ for {abridge(odd)}")


def _test_set(path: Path) -> dict[str, list[str]]:
    references = read_captions(path)
    return {id_key(key): sorted(map(tokenize, texts)) for key, texts in references.items()}


def _mismatch_error(first: Path, second: Path, how: str) -> UserError:
    return UserError(
        f"{first} and {second} are on different test sets: {how}. "
        "Compare only systems that were tested on the same pairs."
    )


def _group(sources: Sequence[Source]) -> dict[str, list[Source]]:
    """Groups the sources by the name of their system."""
    groups: dict[str, list[Source]] = {}
    taken: collections.Counter[tuple[str, int | None]] = collections.Counter()
    for source in sources:
        name = source.name or _default_name(source, sources)
        if not source.name:  # A repeated file name or seed is not an independent run.
            taken[name, source.seed] += 1
            if (count := taken[name, source.seed]) > 1:
                name = f"{name} ({count})"
        groups.setdefault(name, []).append(source)
    return {name: sorted(group, key=lambda s: s.seed or 0) for name, group in groups.items()}


def _default_name(source: Source, sources: Sequence[Source]) -> str:
    """Names a system by its file or method, plus the settings that distinguish it from others."""
    if not source.settings:
        namesakes = {other.path for other in sources if other.path.stem == source.path.stem}
        return source.path.stem if len(namesakes) == 1 else str(source.path)
    alike = [
        _mask_seed(other) for other in sources if other.settings and other.method == source.method
    ]
    details = [
        f"{key}={value}"
        for key, value in _mask_seed(source).items()
        if key not in _IGNORED_SETTINGS and any(other.get(key, value) != value for other in alike)
    ]
    return ", ".join([source.method, *details])


def _mask_seed(source: Source) -> dict[str, Any]:
    """Returns the settings with any seed in `train.start_from` masked, as in runs/seed0."""
    parent = re.sub(r"(seed[-_=]?)\d+", r"\1N", source.settings["train.start_from"])
    return {**source.settings, "train.start_from": parent}
