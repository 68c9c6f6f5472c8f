"""`metrics.jsonl` and the TensorBoard events beside it."""

import json
from collections.abc import Mapping
from pathlib import Path

import tensorboardX

from medic_jax import files


def _read(path: Path, step: int) -> list[dict[str, float]]:
    """The whole lines up to `step`."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if line["step"] <= step]


def validations_since_best(path: Path, step: int) -> int:
    """How many validations in a row, up to `step`, have failed to raise the best CIDEr."""
    scores = [line["validation_CIDEr"] for line in _read(path, step) if "validation_CIDEr" in line]
    return len(scores) - 1 - scores.index(max(scores)) if scores else 0


class MetricsLog:
    """A log that continues after `step`. Lines from later steps, lost with a crash, are dropped."""

    def __init__(self, path: Path, step: int) -> None:
        self._path = path
        files.write_text(path, "".join(f"{json.dumps(line)}\n" for line in _read(path, step)))
        self._events = tensorboardX.SummaryWriter(
            str(path.parent), purge_step=step + 1, filename_suffix=f".{step}"
        )

    def __enter__(self) -> "MetricsLog":
        return self

    def __exit__(self, *exception: object) -> None:
        self._events.close()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, step)
        self._events.flush()
