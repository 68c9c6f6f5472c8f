"""How a scored split is printed."""

import json
from typing import TYPE_CHECKING

from medic_jax.display import format_table

if TYPE_CHECKING:
    from medic_jax.report import ScoredRun

_COLUMNS = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "SPICE")


def print_outcome(outcome: "ScoredRun", *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(outcome.results))
        return
    captioned, scored = outcome.captioned, outcome.split_results

    print("\nThe first pair of each type:")
    seen: set[str | None] = set()
    for record, prediction in zip(captioned.records, captioned.predictions, strict=True):
        if record.type not in seen:
            seen.add(record.type)
            print(f"  {record.id} ({record.type or 'unknown type'})")
            print(f"    model:      {prediction.caption}\n    reference:  {record.captions[0]}")

    groups = {"all": {"count": scored["count"], **scored["scores"]}, **scored["per_type"]}
    if baseline := scored.get("baseline"):
        groups["baseline: nearest training pair"] = {"count": scored["count"], **baseline["scores"]}
    columns = [name for name in _COLUMNS if scored["scores"][name] is not None]
    rows = [[name, row["count"], *(row[c] for c in columns)] for name, row in groups.items()]
    print(f"\n{format_table([outcome.name, 'pairs', *columns], rows)}")

    rows = [
        [judge, scored[f"{prefix}change_accuracy"], scored[f"{prefix}type_accuracy"]]
        for judge, prefix in (("captions", ""), ("routers", "router_"))
    ]
    if baseline:
        rows.append(["baseline", baseline["change_accuracy"], baseline["type_accuracy"]])
    if rows := [row for row in rows if row[1] is not None]:
        print(f"\n{format_table(['accuracy, %', 'change', 'type'], rows)}")
    print(f"\nScores:    {outcome.run.results} (step {outcome.results['step']:,})")
    print(f"Captions:  {outcome.run.predictions(outcome.name)}")
