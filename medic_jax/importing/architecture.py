"""Infers a snapshot's backbone and sizes from the names and shapes of its weights."""

import dataclasses
import re
from typing import Any

from medic_jax.errors import UserError
from medic_jax.importing.snapshot import Snapshot

# Each backbone is recognised by a prefix that only its encoder's weights have.
_PREFIX = {"dirl": "encoder.transformer.", "scorer": "encoder.scorer.", "smart": "encoder.ssre."}
_CHANGE_EXPERTS = "encoder.expert_modules_change."


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The structure and sizes of the model in a snapshot."""

    settings: dict[str, Any]  # The config values that the snapshot determines, by dotted key.
    channels: int  # Feature channels, not counting the two coordinate channels.
    largest_grid: tuple[int, int] | None  # Rows and columns of the position embeddings, if any.
    vocabulary_size: int
    change_experts: int  # 0 for a model without MEDIC.
    has_no_change: bool

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Architecture":
        backbone, weights = _backbone(snapshot), snapshot.weights
        width, channels = _shape(snapshot, "encoder.img.0.weight")
        words, word_width = _shape(snapshot, "decoder.core.embed.weight")
        coordinates = channels % 4 == 2  # Every extractor gives a multiple of four channels.
        settings = {
            "model.backbone": backbone,
            "model.recipe": "released",
            "model.width": width,
            "model.word_width": word_width,
            "model.encoder_layers": _num_modules(snapshot, _PREFIX[backbone]) or 1,
            "model.decoder_layers": _num_modules(snapshot, "decoder.core.layer."),
            "model.coordinates": coordinates,
            "model.subtract_common": 0.0,
            "model.use_medic": bool(experts := _num_modules(snapshot, _CHANGE_EXPERTS)),
        }
        if heads := _heads(snapshot, backbone, width):
            settings["model.heads"] = heads
        if "decoder.core.position_enc.pe" in weights:
            settings["data.max_length"] = _shape(snapshot, "decoder.core.position_enc.pe")[0]
        if experts:
            settings |= _medic_settings(snapshot)
        return cls(
            settings=settings,
            channels=channels - 2 * coordinates,
            largest_grid=None if backbone == "smart" else _position_grid(snapshot),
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
    for backbone, prefix in _PREFIX.items():
        if any(name.startswith(prefix) for name in snapshot.weights):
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
        "model.medic.slots": _shape(snapshot, f"{_CHANGE_EXPERTS}0.key_memory")[0],
        "model.medic.router_width": _shape(snapshot, router)[0],
    }


def _heads(snapshot: Snapshot, backbone: str, width: int) -> int | None:
    keys = [f"model.transformer_{part}.att_head" for part in ("encoder", "decoder")]
    stated = {snapshot.config[key] for key in keys if key in snapshot.config}
    if backbone == "smart":  # Its relative position embeddings are as wide as one head.
        stated.add(width // _shape(snapshot, "encoder.ssre.rpe_q.lookup_table_weight")[1])
    if len(stated) > 1:
        raise UserError(
            f"The encoder and the decoder in {snapshot.path} differ in their number of heads. "
            "medic-jax has one model.heads for both, and cannot import it."
        )
    return stated.pop() if stated else None


def _position_grid(snapshot: Snapshot) -> tuple[int, int]:
    rows, columns = (_shape(snapshot, f"encoder.{axis}_embedding.weight")[0] for axis in "hw")
    return rows, columns


def _num_modules(snapshot: Snapshot, prefix: str) -> int:
    numbered = re.compile(rf"{re.escape(prefix)}(\d+)\.")
    return len({match[1] for name in snapshot.weights if (match := numbered.match(name))})


def _shape(snapshot: Snapshot, name: str) -> tuple[int, int]:
    """Returns the sizes of a weight's first two axes."""
    weight = snapshot.weights.get(name)
    if weight is None or weight.ndim < 2 or not weight.size:
        raise altered(snapshot, f"it has no matrix {name}")
    return weight.shape[0], weight.shape[1]


def altered(snapshot: Snapshot, how: str) -> UserError:
    return UserError(
        f"{snapshot.path} does not fit the released model: {how}. Import a checkpoint of the "
        "unmodified code."
    )
