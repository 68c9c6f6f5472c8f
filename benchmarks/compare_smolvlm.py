"""Scores SmolVLM before and after a run of `--config=smolvlm`, beside `photos`.

    python -m benchmarks.compare_smolvlm RUN [--pairs=160] [--wild=FOLDER/pairs.jsonl]

Every model is judged by its words alone. docs/model.md defines the measures.
"""

import argparse
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import check_wild
from medic_jax import Captioner
from medic_jax.config.checks import replace_settings
from medic_jax.datasets.loading import get_builder
from medic_jax.decoding.predictions import predict
from medic_jax.io.table_formats import format_table
from medic_jax.labeling.no_change import states_change
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.text.taxonomy import NO_CHANGE

_BATCH = 10
_VERBS = {
    "add": r"\b(appear|added|built)",
    "drop": r"\b(disappear|removed|missing)",
    "move": r"\bmoved",
    "color": r"changed colou?r",
    "texture": r"changed texture",
    "replace": r"\breplaced",
}


def write(trained: TrainedModel, params: Any, pairs: Sequence[Any]) -> Iterator[str]:
    reader = trained.load_extractor()
    for start in range(0, len(pairs), _BATCH):
        sides = zip(*pairs[start : start + _BATCH], strict=True)
        old, new = (reader(np.stack([reader.load(x) for x in side])) for side in sides)
        variables = {**trained.frozen, "params": params}
        yield from (
            x.caption for x in predict(trained.model, variables, trained.spec, [(old, new)])
        )


def is_changed(caption: str) -> bool:
    return "nothing else" not in caption and bool(states_change(caption, by_default=True))


def score(examples: Sequence[Any], captions: Sequence[str]) -> list[str]:
    right: dict[str, list[bool]] = {"found": [], "quiet": [], "type": [], "noun": []}
    for example, caption in zip(examples, captions, strict=True):
        if example.types == (NO_CHANGE,):
            right["quiet"].append(not is_changed(caption))
            continue
        right["found"].append(is_changed(caption))
        if len(changes := json.loads(example.facts)["changes"]) == 1:
            ((kind, noun, _),) = changes
            right["type"].append([x for x in _VERBS if re.search(_VERBS[x], caption)] == [kind])
            right["noun"] += [bool(re.search(rf"\b{re.escape(noun)}", caption))] * bool(noun)
    return [f"{sum(x)} of {len(x)}" for x in right.values()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("--pairs", type=int, default=160, help="generated test pairs")
    parser.add_argument("--wild", type=Path, help="real pairs, labelled as for check_wild")
    args = parser.parse_args()
    trained = TrainedModel.load(args.run)
    data = replace_settings(trained.settings.data, {"photos.test_pairs": args.pairs})
    examples = list(get_builder(data).examples("test"))
    labels = list(map(json.loads, args.wild.read_text().splitlines())) if args.wild else []
    real = ([args.wild.parent / x[side] for side in ("before", "after")] for x in labels)
    pairs: list[Any] = [*((x.before, x.after) for x in examples), *real]
    systems = {
        "SmolVLM, as published": write(trained, jax.tree.map(np.zeros_like, trained.params), pairs),
        "SmolVLM, fine-tuned": write(trained, trained.params, pairs),
        "photos": (x.caption for x in Captioner.load("photos").batch(pairs)),
    }
    rows = []
    for name, captions in systems.items():
        row = [name, *score(examples, list(itertools.islice(captions, len(examples))))]
        records = [{"caption": x, "changed": is_changed(x)} for x in captions]
        found, quiet, _, named, _ = check_wild.totals(labels, records, Path())
        rows.append([*row, found, quiet, named])
    real_columns = ["Real: found", "Quiet", "Named"]
    print(format_table(["Model", "Found", "Quiet", "Type", "Noun", *real_columns], rows))


if __name__ == "__main__":
    main()
