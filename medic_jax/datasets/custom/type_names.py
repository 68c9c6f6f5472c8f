"""The taxonomy of a user's pairs: from their own type names, or from rules that fit."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from medic_jax.config.settings import DataSettings
from medic_jax.errors import UserError, abridge
from medic_jax.labeling import rules
from medic_jax.text.taxonomy import NO_CHANGE, NO_CHANGE_KEYS, UNTYPED, Taxonomy

MAX_TYPES = 64
MIN_AGREEMENT = 0.9

_ASYMMETRIC = re.compile(
    r"add(ed|ition)?|drop(ped)?|remov(e|ed|al)|(dis)?appear(ed)?|delet(e|ed|ion)"
)


class Typing(NamedTuple):
    taxonomy: Taxonomy
    labeller: str
    note: str


def unify_spellings(spellings: Iterable[str]) -> dict[str, str]:
    """Maps all spellings of a type to one name: `No Change` and `no-change` give `no_change`."""
    tidy = {text: re.sub(r"[\s_-]+", "_", text.casefold()).strip("_") for text in spellings if text}
    by_key = {name.replace("_", ""): name for name in sorted(tidy.values(), key=len)}
    by_key |= dict.fromkeys(NO_CHANGE_KEYS, NO_CHANGE)
    return {text: by_key[name.replace("_", "")] for text, name in tidy.items()}


def choose_typing(
    names: Iterable[str], training: Sequence[tuple[str, str]], settings: DataSettings
) -> Typing:
    """Chooses the taxonomy, and the rules that can infer its types from a caption.

    Args:
        names: The types that the manifest states.
        training: Each training caption with its stated type, which may be empty.
    """
    stated, chosen = sorted(set(names) - {""}), settings.custom.rules
    if len(stated) > MAX_TYPES:
        raise UserError(
            f"The type column has {len(stated):,} values ({abridge(stated)}), and the limit is "
            f"{MAX_TYPES}. It should name kinds of change, such as add or move."
        )
    taxonomy, labeller, note = _infer(stated, chosen, training)
    if settings.discovers_types:
        return Typing(taxonomy, labeller, "The types will be discovered in the training captions.")
    if taxonomy is UNTYPED:
        return Typing(taxonomy, labeller, note)
    if (asymmetric := settings.custom.asymmetric) != "auto":
        one_way = {taxonomy.canonical(name) for name in asymmetric.split(",") if name.strip()}
        if NO_CHANGE in one_way:
            raise UserError("no_change is always symmetric. Take it out of data.custom.asymmetric.")
        taxonomy = dataclasses.replace(taxonomy, asymmetric=tuple(sorted(one_way)))
    listed = f"{', '.join(taxonomy.names)}. Asymmetric: {', '.join(taxonomy.asymmetric) or 'none'}."
    return Typing(taxonomy, labeller, f"{note}: {listed}")


def _infer(stated: Sequence[str], chosen: str, training: Sequence[tuple[str, str]]) -> Typing:
    # The other rules find a type in almost any English, so they are used only on request.
    matched = sum(bool(rules.get_labeller("clevr")(caption)) for caption, _ in training)
    if not stated and not chosen and matched >= max(1, MIN_AGREEMENT * len(training)):
        chosen = "clevr"
    if chosen:
        taxonomy = rules.get_taxonomy(chosen)
        if unknown := [name for name in stated if name not in taxonomy.names]:
            raise UserError(
                f"The {chosen} rules give {', '.join(taxonomy.names)}, but your pairs have "
                f"{abridge(unknown)}. Rename those types, or unset data.custom.rules."
            )
        return Typing(taxonomy, chosen, f"Types, by the {chosen} rules")
    if len(stated) > 1:
        changes = tuple(name for name in stated if name != NO_CHANGE)
        taxonomy = Taxonomy(
            changes, tuple(filter(_ASYMMETRIC.fullmatch, changes)), NO_CHANGE in stated
        )
        fitting = (name for name in rules.NAMES if _rules_agree(name, taxonomy, training))
        return Typing(taxonomy, next(fitting, ""), "Types")
    cause = f"Every typed pair is {stated[0]}" if stated else "The pairs have no types"
    note = (
        f"{cause}, so the plain backbone is trained, without MEDIC. To use it, fill a type "
        f"column, set data.types=discover, or choose data.custom.rules ({', '.join(rules.NAMES)})."
    )
    return Typing(UNTYPED, "", note)


def _rules_agree(name: str, taxonomy: Taxonomy, training: Sequence[tuple[str, str]]) -> bool:
    """Checks whether the rules called `name` reproduce the user's types from their captions."""
    labeller, typed = rules.get_labeller(name), [pair for pair in training if pair[1]]
    if not typed or not set(taxonomy.names) <= set(rules.get_taxonomy(name).names):
        return False
    agreed = sum(labeller(caption)[:1] == (stated,) for caption, stated in typed)
    return agreed >= MIN_AGREEMENT * len(typed)
