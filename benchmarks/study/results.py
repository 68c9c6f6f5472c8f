"""The study's result files: one for each arm and seed."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config import base
from medic_jax.config.checks import flatten
from medic_jax.config.settings import Role, Settings, keys_with
from medic_jax.evaluation.published import type_column
from medic_jax.experiment.resolve import resolve
from medic_jax.experiment.sweeps.table import Table, read_table
from medic_jax.io import files

FOLDER = Path(__file__).with_name("results")
VALIDATION = "validation CIDEr"
FIVE_SEEDS = ("1_medic", "2_backbones", "3_leak")


def tables() -> list[Table]:
    return [read_table(path) for path in sorted(Path(__file__).parent.glob("tables/*.toml"))]


def seeds(table: Table) -> range:
    return range(5 if table.name in FIVE_SEEDS else 3)


@dataclasses.dataclass(frozen=True)
class Result:
    """One arm's test of one run.

    Attributes:
        settings: A fingerprint, by which a file from another setting is refused.
        weights: The trained run's name, which the arms that test or extend one run share.
        step: That of the checkpoint that validation chose.
    """

    arm: str
    seed: int
    settings: str
    weights: str
    step: int
    uses_labels: bool
    scores: Mapping[str, float]

    def write(self, folder: Path) -> None:
        files.write_json(result_path(folder, self.arm, self.seed), vars(self))


def result_path(folder: Path, arm: str, seed: int) -> Path:
    return folder / f"{'_'.join(re.findall('[a-z0-9]+', arm.lower()))}.{seed}.json"


def read_results(folder: Path) -> dict[str, list[Result]]:
    """Each arm's results, in order of seed."""
    by_arm: dict[str, list[Result]] = {}
    for path in sorted(folder.glob("*.json")):
        result = Result(**files.read_json(path))
        by_arm.setdefault(result.arm, []).append(result)
    return by_arm


def fingerprint(settings: Settings) -> str:
    """Of what differs from the defaults, so that a setting added later changes nothing."""
    defaults, left_out = (
        flatten(resolve(base.get_config())),
        keys_with(Role.PATH, Role.WEIGHTS, Role.INCIDENTAL),
    )
    chosen = flatten(settings).items()
    return files.fingerprint({k: v for k, v in chosen if v != defaults[k] and k not in left_out})


def recall_column(name: str) -> str:
    """Of the percentage of a type's pairs whose caption states that type."""
    return f"recall {name}"


def flat_scores(scored: Mapping[str, Any]) -> dict[str, float]:
    """What the study keeps of a split's entry in `results.json`."""
    scores = {
        **{name: scored["scores"][name] for name in ("BLEU-4", "ROUGE-L", "CIDEr")},
        **{type_column(name): row["CIDEr"] for name, row in scored["per_type"].items()},
        **{key.replace("_", " "): value for key, value in scored.items() if "_accuracy" in key},
    }
    return {name: round(value, 3) for name, value in scores.items() if value is not None}
