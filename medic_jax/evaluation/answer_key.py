"""What captions are judged against: the references, their types and the rules that read a type."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from medic_jax.caption_files import read_captions, read_image_types
from medic_jax.errors import UserError, abridge
from medic_jax.evaluation.change_aware import Accuracies, accuracies, stated_types
from medic_jax.labeling import rules
from medic_jax.labeling.type_map import id_key, read_free_type_map
from medic_jax.taxonomy import NO_CHANGE, Taxonomy

_SAMPLE = 200
_ENOUGH_AGREEMENT = 0.5


@dataclasses.dataclass(frozen=True)
class AnswerKey:
    """One test set.

    Attributes:
        types: The type of each pair that has one.
        taxonomy: The name of the rules that can read these types from a caption, if any can.
    """

    references: Mapping[str, Sequence[str]]
    types: Mapping[str, str]
    taxonomy: str | None

    @property
    def type_order(self) -> tuple[str, ...]:
        return rules.get_taxonomy(self.taxonomy).names if self.taxonomy else ()

    def only(self, ids: Collection[str]) -> "AnswerKey":
        references = {key: texts for key, texts in self.references.items() if key in ids}
        types = {key: name for key, name in self.types.items() if key in ids}
        return AnswerKey(references, types, self.taxonomy)

    def judge(self, captions: Mapping[str, str]) -> Accuracies:
        """How often the captions state the right type; None without types or rules."""
        if not self.taxonomy:
            return Accuracies(change=None, type=None)
        return accuracies(stated_types(captions, rules.get_labeller(self.taxonomy)), self.types)

    def warnings(self) -> list[str]:
        untyped = [key for key in self.references if key not in self.types] if self.types else []
        blank = [key for key, texts in self.references.items() if not any(texts)]
        findings = (
            (untyped, "have no type, and count in the overall scores alone"),
            (blank, "have only empty references, and score 0"),
        )
        return [
            f"{len(ids):,} of {len(self.references):,} pairs {what}: {abridge(ids)}."
            for ids, what in findings
            if ids
        ]


def read_answer_key(
    paths: Sequence[Path], type_map: Path | None = None, taxonomy: str | None = None
) -> AnswerKey:
    """Reads references and their types.

    The types come from `type_map`, else from the reference files, else from the references by the
    rules of `taxonomy`. Without `taxonomy`, the rules are those that best read the references.
    """
    references: dict[str, list[str]] = {}
    types: dict[str, str] = {}
    for path in paths:
        for key, texts in read_captions(path).items():
            references.setdefault(_pair_id(key, path), []).extend(texts)
        types |= {key: name for key, name in read_image_types(path).items() if key in references}
    if type_map:
        types = _read_types(type_map, references)

    if taxonomy is None:
        taxonomy = _fitting_rules(references, types)
    elif not types:
        labeller = rules.get_labeller(taxonomy)
        votes = {key: rules.pair_type(map(labeller, texts)) for key, texts in references.items()}
        types = {key: name for key, name in votes.items() if name}
    if taxonomy:
        types = _canonical(types, rules.get_taxonomy(taxonomy))
    return AnswerKey(references, types, taxonomy)


def _pair_id(key: str, path: Path) -> str:
    """CLEVR-Change keys both of its caption files by scene. Results mark unchanged pairs `_n`."""
    unchanged = path.name.startswith("no_change_captions") and not key.endswith("_n")
    return f"{key}_n" if unchanged and key.startswith("CLEVR_") else key


def _read_types(path: Path, ids: Collection[str]) -> dict[str, str]:
    listed, types = read_free_type_map(path, ids), {}
    for pair in ids:
        key = id_key(pair)
        if key in listed:
            types[pair] = listed[key][0]
        elif key.endswith("_n") and key.removesuffix("_n") in listed:
            types[pair] = NO_CHANGE  # CLEVR-Change's map lists only the changed pair of a scene.
    if not types:
        raise UserError(
            f"{path} gives a type to none of the references, whose ids are "
            f"{abridge(list(ids), 3)}. Use the same ids in both files."
        )
    return types


def _canonical(types: Mapping[str, str], taxonomy: Taxonomy) -> dict[str, str]:
    names = {name: taxonomy.canonical(name) for name in dict.fromkeys(types.values())}
    return {key: names[name] for key, name in types.items()}


def _fitting_rules(references: Mapping[str, Sequence[str]], types: Mapping[str, str]) -> str | None:
    """Of the rules that know every type, those that most often find it in a pair's references."""
    sample = list(types)[:: len(types) // _SAMPLE + 1]
    agreeing = {}
    for name in rules.NAMES:
        with contextlib.suppress(UserError):
            truth, labeller = _canonical(types, rules.get_taxonomy(name)), rules.get_labeller(name)
            agreeing[name] = sum(
                any(truth[key] in labeller(text) for text in references[key]) for key in sample
            )
    fitting = [name for name, count in agreeing.items() if count > _ENOUGH_AGREEMENT * len(sample)]
    return max(fitting, key=agreeing.__getitem__, default=None)
