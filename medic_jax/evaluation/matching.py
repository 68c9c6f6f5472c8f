"""Matches a system's captions to the references by id, and reports mismatches."""

import collections
import dataclasses
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from medic_jax.errors import UserError, abridge
from medic_jax.io.caption_files import read_predictions
from medic_jax.io.files import read_text
from medic_jax.io.ids import id_key

_REMEDY = (
    "Check that both come from the same split. To go on, --unmatched=zero scores a missing "
    "prediction as 0, and --unmatched=skip scores only the ids that both have."
)


@dataclasses.dataclass(frozen=True)
class Matched:
    """One system's captions under the references' ids, in the references' order."""

    captions: dict[str, str]
    problems: dict[str, list[str]]  # The `missing`, `extra`, `repeated` and `empty` ids, if any.
    warnings: list[str]  # The problems in words, with what was done about each.
    uses_labels: bool  # Whether the captions come from `eval --label_leak`.


def match_predictions(path: Path, ids: Collection[str], unmatched: str = "error") -> Matched:
    """Reads predictions for `ids`. An id matches its own spelling, or else by `id_key`.

    Args:
        unmatched: With "error", an id on one side only is refused. With "zero" a missing
            prediction counts as empty, and with "skip" its pair is left out.
    """
    spellings = collections.defaultdict(list)
    for key in ids:
        spellings[id_key(key)].append(key)
    found: dict[str, list[str]] = {}
    for key, caption in read_predictions(path):
        alike = spellings.get(id_key(key), [])
        found.setdefault(alike[0] if len(alike) == 1 else key, []).append(caption)

    if conflicts := [key for key, captions in found.items() if len(set(captions)) > 1]:
        raise UserError(
            f"{path} has repeated ids with different captions: {abridge(conflicts)}. Keep one "
            "caption for each, or check that the predictions and references are not swapped."
        )
    if not any(key in found for key in ids):
        raise UserError(
            f"{path} and the references share no id: it has {abridge(list(found), 3)}, and they "
            f"have {abridge(list(ids), 3)}. Check that both come from the same split."
        )
    missing = [key for key in ids if key not in found]
    extra = [key for key in found if key not in ids]
    repeated = [key for key, captions in found.items() if len(captions) > 1]
    empty = [key for key in ids if key in found and not found[key][0]]
    outcome = "scored as 0" if unmatched == "zero" else "left out"
    findings = {
        "missing": (missing, "no prediction for", outcome),
        "extra": (extra, "no reference for", "left out"),
        "repeated": (repeated, "the same caption repeated for", "scored once"),
        "empty": (empty, "an empty or unreadable caption for", "scored as 0"),
    }
    if unmatched == "error" and (missing or extra):
        sides = [_count_ids(findings[kind][1], findings[kind][0]) for kind in ("missing", "extra")]
        raise UserError(f"{path} has {', and '.join(filter(None, sides))}. {_REMEDY}")
    uses_labels = bool(re.search(r'"uses_labels":\s*true', read_text(path)))
    leaked = [f"{path} was made with the test labels, so its score is not valid."] * uses_labels
    return Matched(
        captions={
            key: found.get(key, [""])[0] for key in ids if key in found or unmatched == "zero"
        },
        problems={kind: keys for kind, (keys, _, _) in findings.items() if keys},
        warnings=leaked
        + [
            f"{path} has {_count_ids(what, keys)}: {done}."
            for keys, what, done in findings.values()
            if keys
        ],
        uses_labels=uses_labels,
    )


def _count_ids(what: str, ids: Sequence[str]) -> str:
    return f"{what} {len(ids):,} id{'s' * (len(ids) > 1)} ({abridge(ids)})" if ids else ""
