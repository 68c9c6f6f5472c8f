"""Which model a snapshot holds, and at what sizes."""

import dataclasses
import re
from typing import Any

from medic_jax.errors import UserError
from medic_jax.importing.snapshot import Snapshot

# For each backbone, a module that only its encoder has.
_MARKS = {"dirl": "encoder.transformer.", "scorer": "encoder.scorer.", "smart": "encoder.ssre."}
_CHANGE_EXPERTS = "encoder.expert_modules_change."


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that a snapshot tells of its model.

    Attributes:
        settings: By dotted key, the settings that it decides.
        channels: Of the features, without the two of the coordinates.
        largest_grid: The rows and columns of its position tables, if it has any.
        change_experts: 0 without MEDIC.
    """

    settings: dict[str, Any]
    channels: int
    largest_grid: tuple[int, int] | None
    vocabulary_size: int
    change_experts: int
    has_no_change: bool

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Architecture":
        backbone, weights = _backbone(snapshot), snapshot.weights
        width, channels = _matrix(snapshot, "encoder.img.0.weight")
        words, word_width = _matrix(snapshot, "decoder.core.embed.weight")
        coordinates = channels % 4 == 2  # Any extractor's own channels are a multiple of four.
        settings = {
            "model.backbone": backbone,
            "model.recipe": "released",
            "model.width": width,
            "model.word_width": word_width,
            "model.encoder_layers": _count(snapshot, _MARKS[backbone]) or 1,
            "model.decoder_layers": _count(snapshot, "decoder.core.layer."),
            "model.coordinates": coordinates,
            "model.subtract_common": 0.0,
            "model.use_medic": bool(experts := _count(snapshot, _CHANGE_EXPERTS)),
        }
        if heads := _heads(snapshot, backbone, width):
            settings["model.heads"] = heads
        if "decoder.core.position_enc.pe" in weights:
            settings["data.max_length"] = _matrix(snapshot, "decoder.core.position_enc.pe")[0]
        if experts:
            settings |= _medic_settings(snapshot)
        return cls(
            settings=settings,
            channels=channels - 2 * coordinates,
            largest_grid=None if backbone == "smart" else _position_tables(snapshot),
            vocabulary_size=words,
            change_experts=experts,
            has_no_change="encoder.expert_module_no_change.key_memory" in weights,
        )


def _backbone(snapshot: Snapshot) -> str:
    if any("lstm" in name for name in snapshot.weights):
        raise UserError(
            f"{snapshot.path} has an LSTM decoder, which medic-jax lacks. Of SMART's two models, "
            "import the one that train_trans.py saves."
        )
    for backbone, mark in _MARKS.items():
        if any(name.startswith(mark) for name in snapshot.weights):
            return backbone
    raise UserError(
        f"The encoder in {snapshot.path} is not that of DIRL, MEDIC, SCORER or SMART. Only "
        "checkpoints of those four can be imported."
    )


def _medic_settings(snapshot: Snapshot) -> dict[str, Any]:
    routers = [f"encoder.{stage}_classifier.0.weight" for stage in ("change", "type")]
    router = next((name for name in routers if name in snapshot.weights), routers[0])
    return {
        "data.multi_change": False,
        "model.medic.routing": "two_stage",
        "model.medic.experts": "memory",
        "model.medic.temperature": 0.1,  # Fixed in the release's code.
        "model.medic.slots": _matrix(snapshot, f"{_CHANGE_EXPERTS}0.key_memory")[0],
        "model.medic.router_width": _matrix(snapshot, router)[0],
    }


def _heads(snapshot: Snapshot, backbone: str, width: int) -> int | None:
    keys = [f"model.transformer_{part}.att_head" for part in ("encoder", "decoder")]
    stated = {snapshot.config[key] for key in keys if key in snapshot.config}
    if backbone == "smart":  # Its relative positions are as wide as one head.
        stated.add(width // _matrix(snapshot, "encoder.ssre.rpe_q.lookup_table_weight")[1])
    if len(stated) > 1:
        raise UserError(
            f"The encoder and the decoder in {snapshot.path} differ in their number of heads. "
            "medic-jax has one model.heads for both, and cannot import it."
        )
    return stated.pop() if stated else None


def _position_tables(snapshot: Snapshot) -> tuple[int, int]:
    rows, columns = (_matrix(snapshot, f"encoder.{axis}_embedding.weight")[0] for axis in "hw")
    return rows, columns


def _count(snapshot: Snapshot, modules: str) -> int:
    numbered = re.compile(rf"{re.escape(modules)}(\d+)\.")
    return len({match[1] for name in snapshot.weights if (match := numbered.match(name))})


def _matrix(snapshot: Snapshot, name: str) -> tuple[int, int]:
    """The sizes of a weight's first two axes."""
    weight = snapshot.weights.get(name)
    if weight is None or weight.ndim < 2 or not weight.size:
        raise altered(snapshot, f"it has no matrix {name}")
    return weight.shape[0], weight.shape[1]


def altered(snapshot: Snapshot, how: str) -> UserError:
    return UserError(
        f"{snapshot.path} does not fit the released model: {how}. Import a checkpoint of the "
        "unmodified code."
    )
