"""Matches a system's captions to the references by id, and reports mismatches."""

import dataclasses
from collections.abc import Sequence

from medic_jax.errors import UserError, abridge
from medic_jax.evaluation.joining import Names, join
from medic_jax.evaluation.metrics import marker_warnings
from medic_jax.io.caption_files import predictions_in
from medic_jax.io.records import RecordFile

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


def match_records(file: RecordFile, references: Sequence[Names], unmatched: str) -> Matched:
    """Finds each reference's prediction. An id matches its own spelling, or else by `id_key`.

    Args:
        unmatched: With "error", an id on one side only is refused. With "zero" a missing
            prediction counts as empty, and with "skip" its pair is left out.
    """
    path, ids = file.path, dict.fromkeys(names.id for names in references)
    given = predictions_in(file)
    names = [Names.of(key, record) for (key, _), record in zip(given, file.records, strict=True)]
    joined, way = join(path, names, references)
    found: dict[str, list[str]] = {}
    for (own, captions), keys in zip(given, joined, strict=True):
        # An id that the join did not use must not be taken for a reference's.
        for key in keys or [f"{own} (by its {way})" if own in ids else own]:
            found.setdefault(key, []).extend(captions)

    if conflicts := [key for key, captions in found.items() if len(set(captions)) > 1]:
        raise UserError(
            f"{path} has repeated ids with different captions: {abridge(conflicts)}. Keep one "
            "caption for each, name its field with --columns=prediction=HEADING, or check that the "
            "predictions and references are not swapped."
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
    uses_labels = any(record.row.get("uses_labels") is True for record in file.records)
    notes = [f"{path} was made with the test labels, so its score is not valid."] * uses_labels
    notes += [f"{path} is matched to the references by {way}."] * (way not in ("", "images"))
    notes += marker_warnings({str(path): [texts[0] for texts in found.values()]})
    return Matched(
        captions={
            key: found.get(key, [""])[0] for key in ids if key in found or unmatched == "zero"
        },
        problems={kind: keys for kind, (keys, _, _) in findings.items() if keys},
        warnings=notes
        + [
            f"{path} has {_count_ids(what, keys)}: {done}."
            for keys, what, done in findings.values()
            if keys
        ],
        uses_labels=uses_labels,
    )


def _count_ids(what: str, ids: Sequence[str]) -> str:
    return f"{what} {len(ids):,} id{'s' * (len(ids) > 1)} ({abridge(ids)})" if ids else ""
