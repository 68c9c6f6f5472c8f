"""The ground truth for scoring: reference captions, their types, and the labelling rules."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError, abridge
from medic_jax.evaluation.caption_sources import check_aligned, open_predictions, open_references
from medic_jax.evaluation.change_aware import Accuracies, accuracies
from medic_jax.evaluation.joining import Names
from medic_jax.evaluation.metrics import marker_warnings
from medic_jax.io.caption_files import fill_ids, read_image_types, record_ids, references_in
from medic_jax.io.columns import DEFAULT_READING, Reading
from medic_jax.io.id_clashes import Claim, distinct_ids
from medic_jax.io.ids import id_key
from medic_jax.io.records import RecordFile
from medic_jax.labeling import rules
from medic_jax.labeling.pairs import label_pairs
from medic_jax.labeling.sentences import merge_types
from medic_jax.labeling.type_map import read_free_type_map
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy, Types, type_key

SEVERAL_TYPES = (
    "A pair may have several types. It counts under each, and type accuracy requires the "
    "caption to state all of them and no other."
)

_SAMPLE_SIZE = 200
_MIN_AGREEMENT = 0.5


@dataclasses.dataclass(frozen=True)
class AnswerKey:
    """The ground truth of one test set.

    Attributes:
        types: The types of each pair that has any: just one, unless `multi_change`.
        taxonomy: The name of the rules that infer these types from a caption, or None.
        multi_change: Whether a caption must state exactly the set of a pair's types.
        names: The file names and other ids by which a prediction may name each pair.
        had_blanks: The pairs that had an empty reference beside real ones. It is left out.
    """

    references: Mapping[str, Sequence[str]]
    types: Mapping[str, Types]
    taxonomy: str | None
    multi_change: bool
    names: Sequence[Names] = ()
    had_blanks: Sequence[str] = ()

    @property
    def type_order(self) -> tuple[str, ...]:
        return rules.get_taxonomy(self.taxonomy).names if self.taxonomy else ()

    def only(self, ids: Collection[str]) -> "AnswerKey":
        references = {key: texts for key, texts in self.references.items() if key in ids}
        types = {key: names for key, names in self.types.items() if key in ids}
        return dataclasses.replace(self, references=references, types=types)

    def stated_types(self, captions: Mapping[str, str]) -> dict[str, Types]:
        """Labels each caption with its first type, or with all its types if multi-change."""
        if not self.taxonomy:
            return dict.fromkeys(captions, ())
        labeller, limit = rules.get_labeller(self.taxonomy), None if self.multi_change else 1
        return {key: labeller(text)[:limit] for key, text in captions.items()}

    def judge(self, captions: Mapping[str, str]) -> Accuracies:
        """Measures how often the captions state the right type; None without types or rules."""
        return accuracies(self.stated_types(captions), self.types if self.taxonomy else {})

    def warnings(self) -> list[str]:
        untyped = [key for key in self.references if key not in self.types] if self.types else []
        blank = [key for key, texts in self.references.items() if not any(texts)]
        thinned = [key for key in self.had_blanks if key in self.references]
        findings = (
            (untyped, "have no type, and count in the overall scores alone"),
            (blank, "have only empty references, and score 0"),
            (thinned, "have an empty reference beside real ones, which is dropped"),
        )
        texts = [text for texts in self.references.values() for text in texts]
        return marker_warnings({"the references": texts}) + [
            f"{len(ids):,} of {len(self.references):,} pairs {what}: {abridge(ids)}."
            for ids, what in findings
            if ids
        ]


def read_both_sides(
    predictions: Sequence[Path],
    paths: Sequence[Path],
    type_map: Path | None = None,
    taxonomy: str | None = None,
    multi_change: bool = False,
    reading: Reading = DEFAULT_READING,
) -> tuple[list[RecordFile], AnswerKey]:
    """Opens files of predictions, and reads the references in `paths` and their types.

    The types come from `type_map`, else from the reference files, else from the references by the
    rules of `taxonomy`. Without `taxonomy`, the rules that agree best with the types are used.
    A reference file that lists `types`, as a multi-change run's does, implies `multi_change`.
    """
    ours = [open_predictions(path, reading) for path in predictions]
    theirs = [open_references(path, ours, reading) for path in paths if not path.is_dir()]
    if not any(path.is_dir() for path in paths):
        reading.check_found([name for file in ours + theirs for name in file.headings])
    opened = check_aligned(ours + theirs, reading)
    ours, theirs = opened[: len(ours)], opened[len(ours) :]

    references: dict[str, list[str]] = {}
    rows = list(_references(theirs, [path for path in paths if path.is_dir()], reading))
    names, ids = [], {}
    for row, key in zip(rows, distinct_ids([row.claim for row in rows]), strict=True):
        references.setdefault(key, []).extend(row.captions)
        names.append(row.names._replace(id=key))
        ids[row.path, row.claim.id] = key
    if ambiguous := {old for _, old in ids} - references.keys():
        _check_names_files(ours, ambiguous)
    had_blanks = [key for key, texts in references.items() if any(texts) and not all(texts)]
    references = {key: list(filter(None, texts)) or [""] for key, texts in references.items()}

    types: dict[str, Types] = {}
    for path in paths:
        given, several = read_image_types(path, reading.encoding)
        types |= {ids[path, key]: stated for key, stated in given.items() if (path, key) in ids}
        multi_change |= several
    if type_map:
        types = _read_types(type_map, references, reading.encoding)
    if not multi_change:
        types = {key: names[:1] for key, names in types.items()}

    if taxonomy is None:
        taxonomy = _best_rules(references, types)
    elif not types:
        labels = label_pairs(references, rules.get_labeller(taxonomy), multi_change)
        types = {key: stated for key, stated in labels.items() if stated}
    if taxonomy:
        types = _canonical(types, rules.get_taxonomy(taxonomy))
    return ours, AnswerKey(references, types, taxonomy, multi_change, names, had_blanks)


class _Reference(NamedTuple):
    path: Path
    claim: Claim
    names: Names
    captions: Sequence[str]


def _references(
    opened: Sequence[RecordFile], folders: Sequence[Path], reading: Reading
) -> Iterator[_Reference]:
    for file in opened:
        for record, (key, texts) in zip(file.records, references_in(file), strict=True):
            key = _pair_id(key, file.path)
            yield _Reference(file.path, Claim.of(key, record), Names.of(key, record), texts)
    for folder in folders:
        entries = read_manifest(folder, needs_captions=True, reading=reading)
        ids = fill_ids([(entry.id, entry.names) for entry in entries])
        for key, entry in zip(ids, entries, strict=True):
            claim = Claim(key, entry.place, entry.names, entry.split)
            yield _Reference(folder, claim, Names(key, entry.names), entry.captions)


def _check_names_files(predictions: Sequence[RecordFile], ambiguous: Collection[str]) -> None:
    for file in predictions:
        for key, record in zip(record_ids(file), file.records, strict=True):
            if key in ambiguous and not Claim.of(key, record).files:
                raise UserError(
                    f"{record.place} has only the id {key!r}, and the references' ids name several "
                    "pairs each. Give only its split's references, or use file names as ids."
                )


def _pair_id(key: str, path: Path) -> str:
    """Marks unchanged pairs with `_n`, as CLEVR-Change's two caption files share their keys."""
    unchanged = path.name.startswith("no_change_captions") and not key.endswith("_n")
    return f"{key}_n" if unchanged and key.startswith("CLEVR_") else key


def _read_types(path: Path, ids: Collection[str], encoding: str) -> dict[str, Types]:
    listed, types = read_free_type_map(path, ids, encoding), {}
    for pair in ids:
        key = id_key(pair)
        if key in listed:
            types[pair] = listed[key]
        elif key.endswith("_n") and key.removesuffix("_n") in listed:
            types[pair] = (NO_CHANGE,)  # CLEVR-Change's map lists only a scene's changed pair.
    if not types:
        raise UserError(
            f"{path} gives a type to none of the references, whose ids are "
            f"{abridge(list(ids), 3)}. Use the same ids in both files."
        )
    spellings: dict[str, str] = {}
    return {
        pair: merge_types(spellings.setdefault(type_key(name), name) for name in names)
        for pair, names in types.items()
    }


def _canonical(types: Mapping[str, Types], taxonomy: Taxonomy) -> dict[str, Types]:
    canonical = functools.cache(taxonomy.canonical)
    return {key: merge_types(map(canonical, names)) for key, names in types.items()}


def _best_rules(references: Mapping[str, Sequence[str]], types: Mapping[str, Types]) -> str | None:
    """Picks the rules that know all the types and most often find them in the references."""
    sample = list(types)[:: len(types) // _SAMPLE_SIZE + 1]
    agreeing = {}
    for name in rules.NAMES:
        with contextlib.suppress(UserError):
            truth, labeller = _canonical(types, rules.get_taxonomy(name)), rules.get_labeller(name)
            agreeing[name] = sum(
                any(truth[key][0] in labeller(text) for text in references[key]) for key in sample
            )
    fitting = [name for name, count in agreeing.items() if count > _MIN_AGREEMENT * len(sample)]
    return max(fitting, key=agreeing.__getitem__, default=None)
