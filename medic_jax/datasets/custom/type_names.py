"""The taxonomy of a user's pairs: from their own type names, or from rules that fit."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from medic_jax.config.settings import DataSettings
from medic_jax.errors import UserError, abridge
from medic_jax.labeling import rules
from medic_jax.labeling.type_map import read_type_map
from medic_jax.text.taxonomy import (
    NO_CHANGE,
    NO_CHANGE_KEYS,
    REVERSED,
    UNTYPED,
    Taxonomy,
    meaning_of,
    plain_name,
)

MAX_TYPES = 64
MIN_AGREEMENT = 0.9

_SENTENCES = {
    NO_CHANGE: "nothing has changed",
    "change": "something has changed",
    "add": "something has appeared",
    "drop": "something has disappeared",
    "move": "something has moved",
    "color": "something has changed color",
    "texture": "something has changed texture",
    "replace": "something has been replaced",
}


class Typing(NamedTuple):
    taxonomy: Taxonomy
    labeller: str
    note: str


def unify_spellings(spellings: Iterable[str], rename: str = "", version: int = 4) -> dict[str, str]:
    """Maps all spellings of a type to one name: `No Change` and `no-change` give `no_change`.

    Args:
        rename: The value of `data.custom.rename`.
        version: That of `data.reader_version`. Before 4, `add.` is not `add`.
    """
    plain = {text: plain_name(text) if version > 3 else text for text in spellings if text}
    tidy = {text: re.sub(r"[\s_-]+", "_", x.casefold()).strip("_") for text, x in plain.items()}
    by_key = {name.replace("_", ""): name for name in sorted(tidy.values(), key=len)}
    by_key |= dict.fromkeys(NO_CHANGE_KEYS, NO_CHANGE)
    by_key |= {old.replace("_", ""): new for old, new in parse_renames(rename, version).items()}
    return {text: by_key[name.replace("_", "")] for text, name in tidy.items()}


def plain_sentence(name: str) -> str:
    """Returns the caption of a pair that has only a type, spelled as by `unify_spellings`."""
    return _SENTENCES.get(name, f"something has changed: {name.replace('_', ' ')}")


def parse_renames(text: str, version: int = 4) -> dict[str, str]:
    """Parses `remove:drop,added:add`, and spells each name as a manifest's types are spelled."""
    renames: dict[str, str] = {}
    for entry in filter(str.strip, text.split(",")):
        names = [unify_spellings([part], "", version).get(part, "") for part in entry.split(":")]
        if len(names) != 2 or not all(names):
            raise UserError(f"data.custom.rename needs OLD:NEW, as in remove:drop, not {entry!r}.")
        old, new = names
        if old == NO_CHANGE or renames.setdefault(old, new) != new:
            raise UserError(f"data.custom.rename cannot rename {old} to {new}. Remove {entry!r}.")
    return renames


def read_renamed_types(settings: DataSettings, taxonomy: Taxonomy) -> dict[str, tuple[str, ...]]:
    """Reads `data.types` like `read_type_map`, but the file may use the types' old names."""
    renames = parse_renames(settings.custom.rename, settings.reader_version)
    either = dataclasses.replace(taxonomy, changes=(*dict.fromkeys((*taxonomy.changes, *renames)),))
    return {
        id: tuple(dict.fromkeys(renames.get(name, name) for name in names))
        for id, names in read_type_map(Path(settings.types_file), either, settings.encoding).items()
    }


def choose_typing(
    names: Iterable[str], training: Sequence[tuple[str, str]], settings: DataSettings
) -> Typing:
    """Chooses the taxonomy, and the rules that can infer its types from a caption.

    Args:
        names: The types that the manifest states.
        training: Each training caption with its stated type, which may be empty.
    """
    stated, chosen = sorted(set(names) - {""}), settings.custom.rules
    rename, version = settings.custom.rename, settings.reader_version
    if len(stated) > MAX_TYPES:
        raise UserError(
            f"The type column has {len(stated):,} values ({abridge(stated)}), and the limit is "
            f"{MAX_TYPES}. It should name kinds of change, such as add or move."
        )
    taxonomy, labeller, note = _infer(stated, chosen, training, version)
    if settings.discovers_types:
        return Typing(taxonomy, labeller, "The types will be discovered in the training captions.")
    if taxonomy is UNTYPED:
        return Typing(taxonomy, labeller, note)
    if (asymmetric := settings.custom.asymmetric) != "auto":
        given = unify_spellings(filter(str.strip, asymmetric.split(",")), rename, version)
        one_way = set(map(taxonomy.canonical, given.values()))
        if NO_CHANGE in one_way:
            raise UserError("no_change is always symmetric. Take it out of data.custom.asymmetric.")
        taxonomy = dataclasses.replace(taxonomy, asymmetric=tuple(sorted(one_way)))
    listed = f"{', '.join(taxonomy.names)}. Asymmetric: {', '.join(taxonomy.asymmetric) or 'none'}."
    if renames := parse_renames(rename, version):
        read_as = ", ".join(f"{old} as {new}" for old, new in renames.items())
        listed += f" Reading {read_as} (data.custom.rename)."
    return Typing(taxonomy, labeller, f"{note}: {listed}")


def _infer(
    stated: Sequence[str], chosen: str, training: Sequence[tuple[str, str]], version: int
) -> Typing:
    # The other rules find a type in almost any English, so they are used only on request.
    matched = sum(bool(rules.get_labeller("clevr", version)(caption)) for caption, _ in training)
    if not stated and not chosen and matched >= max(1, MIN_AGREEMENT * len(training)):
        chosen = "clevr"
    if chosen:
        taxonomy = rules.get_taxonomy(chosen)
        if unknown := [name for name in stated if name not in taxonomy.names]:
            raise UserError(
                f"The {chosen} rules give {', '.join(taxonomy.names)}, but your pairs have "
                f"{abridge(unknown)}. Rename those types with data.custom.rename=OLD:NEW, or "
                "unset data.custom.rules."
            )
        return Typing(taxonomy, chosen, f"Types, by the {chosen} rules")
    if len(stated) > 1:
        changes = tuple(name for name in stated if name != NO_CHANGE)
        asymmetric = tuple(name for name in changes if meaning_of(name).type in REVERSED)
        taxonomy = Taxonomy(changes, asymmetric, NO_CHANGE in stated)
        fitting = (name for name in rules.NAMES if _rules_agree(name, taxonomy, training, version))
        return Typing(taxonomy, next(fitting, ""), "Types")
    cause = f"Every typed pair is {stated[0]}" if stated else "The pairs have no types"
    note = (
        f"{cause}, so the plain backbone is trained, without MEDIC. To use it, fill a type "
        f"column, set data.types=discover, or choose data.custom.rules ({', '.join(rules.NAMES)})."
    )
    return Typing(UNTYPED, "", note)


def _rules_agree(
    name: str, taxonomy: Taxonomy, training: Sequence[tuple[str, str]], version: int
) -> bool:
    """Checks whether the rules called `name` reproduce the user's types from their captions."""
    labeller, typed = rules.get_labeller(name, version), [pair for pair in training if pair[1]]
    if not typed or not set(taxonomy.names) <= set(rules.get_taxonomy(name).names):
        return False
    agreed = sum(labeller(caption)[:1] == (stated,) for caption, stated in typed)
    return agreed >= MIN_AGREEMENT * len(typed)
