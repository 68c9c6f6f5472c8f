"""The taxonomy of a user's pairs: from their own type names, or from rules that fit."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from medic_jax.config.settings import DataSettings
from medic_jax.errors import UserError, abridge
from medic_jax.labeling import rules
from medic_jax.labeling.type_map import read_type_map
from medic_jax.taxonomy import NO_CHANGE, Taxonomy

MAX_TYPES = 64
MIN_AGREEMENT = 0.9
UNTYPED = Taxonomy(("change",), has_no_change=False)

_NO_CHANGE_KEYS = ("nochange", "nochanges", "unchanged", "none")
_ONE_WAY = re.compile(r"add(ed|ition)?|drop(ped)?|remov(e|ed|al)|(dis)?appear(ed)?|delet(e|ed|ion)")


class Typing(NamedTuple):
    taxonomy: Taxonomy
    labeller: str
    note: str


def unify_spellings(spellings: Iterable[str]) -> dict[str, str]:
    """One name for all the spellings of a type: `No Change` and `no-change` are `no_change`."""
    tidy = {text: re.sub(r"[\s_-]+", "_", text.casefold()).strip("_") for text in spellings if text}
    by_key = {name.replace("_", ""): name for name in sorted(tidy.values(), key=len)}
    by_key |= dict.fromkeys(_NO_CHANGE_KEYS, NO_CHANGE)
    return {text: by_key[name.replace("_", "")] for text, name in tidy.items()}


def choose_typing(
    names: Iterable[str], training: Sequence[tuple[str, str]], settings: DataSettings
) -> Typing:
    """Decides the types, and which rules can read them from a caption.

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
    if len(stated) > 1:
        taxonomy = _stated_taxonomy(stated, settings.custom.asymmetric)
        fitting = (name for name in rules.NAMES if _fits(name, taxonomy, training))
        if chosen and not set(rules.get_taxonomy(chosen).names) & set(stated):
            raise UserError(f"The {chosen} rules know none of the types {abridge(stated)}.")
        one_way = ", ".join(taxonomy.asymmetric) or "none"
        note = f"Types: {', '.join(taxonomy.names)}. Asymmetric: {one_way}."
        return Typing(taxonomy, chosen or next(fitting, ""), note)
    if stated:
        return Typing(UNTYPED, "", f"Every typed pair is {stated[0]}, so MEDIC is left out.")
    if chosen := chosen or _rules_for(training, settings.types):
        source = settings.types or f"the captions, by the {chosen} rules"
        return Typing(rules.get_taxonomy(chosen), chosen, f"Types are read from {source}.")
    note = (
        "The pairs have no types, so the plain backbone is trained, without MEDIC. To use it, add "
        f"a type column, or infer types with data.custom.rules ({', '.join(rules.NAMES)})."
    )
    return Typing(UNTYPED, "", note)


def _stated_taxonomy(stated: Sequence[str], asymmetric: str) -> Taxonomy:
    changes = tuple(name for name in stated if name != NO_CHANGE)
    if asymmetric == "auto":
        one_way = {name for name in changes if _ONE_WAY.fullmatch(name)}
    else:
        known = Taxonomy(changes, has_no_change=False)
        one_way = {known.canonical(name) for name in asymmetric.split(",") if name.strip()}
    return Taxonomy(changes, tuple(sorted(one_way)), has_no_change=NO_CHANGE in stated)


def _fits(name: str, taxonomy: Taxonomy, training: Sequence[tuple[str, str]]) -> bool:
    """Whether these rules find the user's own types in the user's own captions."""
    labeller, typed = rules.get_labeller(name), [pair for pair in training if pair[1]]
    if not typed or not set(taxonomy.names) <= set(rules.get_taxonomy(name).names):
        return False
    agreed = sum(labeller(caption)[:1] == (stated,) for caption, stated in typed)
    return agreed >= MIN_AGREEMENT * len(typed)


def _rules_for(training: Sequence[tuple[str, str]], type_file: str) -> str:
    if type_file:
        for name in sorted(rules.NAMES, key=lambda name: len(rules.get_taxonomy(name).names)):
            with contextlib.suppress(UserError):
                read_type_map(Path(type_file), rules.get_taxonomy(name))
                return name
        return "clevr"  # Reading the file again will say what is wrong with it.
    # The other rules find a type in almost any English, so they are used only on request.
    matched = sum(bool(rules.get_labeller("clevr")(caption)) for caption, _ in training)
    return "clevr" if training and matched >= MIN_AGREEMENT * len(training) else ""
