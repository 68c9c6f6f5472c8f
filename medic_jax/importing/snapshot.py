"""Reads a snapshot, which is a checkpoint of the public code: two state dicts and a config."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from medic_jax.errors import UserError, abridge
from medic_jax.importing.tensor_files import read_tensor_file

_PARTS = {"change_detector_state": "encoder", "speaker_state": "decoder"}
# DataParallel and torch.compile each add a prefix to the name of every weight.
_WEIGHT_NAME = re.compile(
    r"(?:weights/)?(change_detector_state|speaker_state|encoder|decoder)\."
    r"(?:module\.|_orig_mod\.)*(.+)"
)
# The keys are suffixes of `data.dataset`. SCORER and SMART use other names for CLEVR-Change.
_DATASETS = {
    "dc": "clevr_dc",
    "std": "spot_the_diff",
    "ier": "image_editing_request",
    **dict.fromkeys(("chg", "transformer", "pos"), "clevr_change"),
}


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A checkpoint saved by the public DIRL, MEDIC, SCORER or SMART code."""

    path: Path
    weights: Mapping[str, np.ndarray]  # float32; each name starts with `encoder.` or `decoder.`.
    config: Mapping[str, Any]  # The release's settings by dotted key; empty if the file has none.
    step: int  # 1 if neither the file nor its name gives the training step.

    @classmethod
    def read(cls, path: Path) -> "Snapshot":
        entries = read_tensor_file(path)
        arrays = {name: value for name, value in entries.items() if isinstance(value, np.ndarray)}
        with np.errstate(over="ignore"):
            weights = {
                f"{_PARTS.get(match[1], match[1])}.{match[2]}": array.astype(np.float32)
                for name, array in arrays.items()
                if (match := _WEIGHT_NAME.fullmatch(name))
                and jnp.issubdtype(array.dtype, jnp.floating)
            }
        if len({name.partition(".")[0] for name in weights}) < len(_PARTS):
            raise UserError(
                f"{path} lacks the state dicts {' and '.join(_PARTS)}. It holds "
                f"{abridge(list(arrays), 3) or 'no tensors in a dict'}. Name a snapshot that the "
                "trainer of DIRL, MEDIC, SCORER or SMART saved."
            )
        if broken := [name for name, array in weights.items() if not np.isfinite(array).all()]:
            raise UserError(
                f"{path} has NaN or infinite weights in {abridge(broken, 3)}. Its training "
                "diverged; import an earlier snapshot."
            )
        config = {
            name.removeprefix("model_cfg."): value
            for name, value in entries.items()
            if name.startswith("model_cfg.") and name not in arrays
        }
        return cls(path, weights, config, _step(entries.get("iteration"), path))

    @property
    def dataset(self) -> str | None:
        """Our name for the snapshot's training dataset, or None if its config does not say."""
        return _DATASETS.get(str(self.config.get("data.dataset")).rpartition("_")[2])

    def temperature(self, key: str) -> float:
        value = self.config.get(key, 1.0)
        if not isinstance(value, int | float) or not 1e-6 < value < 1e6:
            raise UserError(f"{self.path} has {key} {value!r:.40}, which no router can have used.")
        return value


def _step(iteration: Any, path: Path) -> int:
    if type(iteration) is int and 0 < iteration < 2**31:
        return iteration
    in_name = re.search(r"checkpoint_([1-9]\d{0,8})$", path.stem)
    return int(in_name[1]) if in_name else 1
