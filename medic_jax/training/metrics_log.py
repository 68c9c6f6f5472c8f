"""`metrics.jsonl` and the TensorBoard events beside it."""

import json
from collections.abc import Mapping
from pathlib import Path

import tensorboardX

from medic_jax import files


class MetricsLog:
    """A log that continues after `step`. Lines from later steps, lost with a crash, are dropped."""

    def __init__(self, path: Path, step: int) -> None:
        self._path = path
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        kept = [f"{line}\n" for line in lines if json.loads(line)["step"] <= step]
        files.write_text(path, "".join(kept))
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
