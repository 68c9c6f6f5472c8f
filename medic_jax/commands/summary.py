"""Prints the sample captions, scores and accuracies of an evaluated split."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from medic_jax.evaluation.answer_key import SEVERAL_TYPES
from medic_jax.evaluation.leak import WARNING
from medic_jax.evaluation.sentences import Printed
from medic_jax.io.table_formats import format_table
from medic_jax.report import ScoredRun

_COLUMNS = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "SPICE")


def print_located(results: Mapping[str, Any], split: str, *, as_json: bool) -> None:
    """Prints the results of a model for photographs."""
    scores = results[split]
    rows = [[name.replace("_", " "), x] for name, x in scores.items() if isinstance(x, float)]
    table = format_table([f"{scores['count']} generated {split} pairs", "%"], rows)
    print(json.dumps(results) if as_json else f"\n{table}\n")


def print_outcome(outcome: ScoredRun, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(outcome.results))
        return
    captioned, scored = outcome.captioned, outcome.split_results

    printed = Printed.of(scored)
    if printed.lead:
        print(f"\n{printed.headline}")
    print("\nThe first pair of each type:")
    seen: set[str] = set()
    pairs = zip(captioned.records, captioned.truth, captioned.predictions, strict=True)
    for record, types, prediction in pairs:
        if not seen.issuperset(names := types or ("unknown type",)):
            seen.update(names)
            remarks = _remarks(captioned.sentence_right.get(record.id), prediction.confidence)
            print(f"  {record.id} ({' + '.join(names)}){remarks}")
            print(f"    model:      {prediction.caption}\n    reference:  {record.captions[0]}")

    is_judged = printed.lead == "sentence_accuracy"
    columns = {"right, %": "sentence_accuracy"} if is_judged else {"exact, %": "exact_match"}
    columns |= {name: name for name in _COLUMNS if scored["scores"][name] is not None}
    rows = [[name, row["count"], *map(row.get, columns.values())] for name, row in printed.rows]
    print(f"\n{format_table([outcome.name, 'pairs', *columns], rows)}")
    for note in printed.notes:
        print(textwrap.fill(note, width=100))

    rows = [
        [judge, scored[f"{prefix}change_accuracy"], scored[f"{prefix}type_accuracy"]]
        for judge, prefix in (("captions", ""), ("routers", "router_"))
    ]
    if baseline := printed.baseline:
        rows.append(["baseline", baseline["change_accuracy"], baseline["type_accuracy"]])
    if rows := [row for row in rows if row[1] is not None]:
        print(f"\n{format_table(['accuracy, %', 'change', 'type'], rows)}")
    if measures := scored.get("confidence"):
        auc = "" if measures["auc"] is None else f"AUC {measures['auc']:.1f}%, "
        print(f"\nConfidence: {auc}calibration error {measures['ece']:.1f}%.")
    if captioned.spec.taxonomy.multi_change:
        print(f"\n{textwrap.fill(SEVERAL_TYPES, width=100)}")
    if captioned.uses_labels:
        print(f"\n{textwrap.fill(WARNING, width=100)}")
    if outcome.trained.is_fallback:
        print(f"\nThese scores, of step {outcome.results['step']:,}, were not saved.")
        return
    print(f"\nScores:    {outcome.run.results} (step {outcome.results['step']:,})")
    print(f"Captions:  {outcome.run.predictions(outcome.name)}")


def _remarks(right: bool | None, confidence: float | None) -> str:
    remarks = [] if right is None else ["right" if right else "wrong"]
    remarks += [] if confidence is None else [f"confidence {confidence:.0%}"]
    return f": {', '.join(remarks)}" if remarks else ""
