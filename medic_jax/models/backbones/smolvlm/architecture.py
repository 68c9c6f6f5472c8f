"""The sizes of a SmolVLM, from a Transformers `config.json` or from a run's settings."""

import dataclasses
from typing import Any

from medic_jax.config.settings import ModelSettings
from medic_jax.pretrained.configs import positive, require_type, section, stack
from medic_jax.pretrained.layers import Stack

ACTIVATION = "gelu_pytorch_tanh"

# A config may leave out any value that is Transformers' default.
_VISION = {
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "layer_norm_eps": 1e-6,
    "image_size": 224,
    "patch_size": 32,
}
_TEXT = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "rms_norm_eps": 1e-6,
    "vocab_size": 32000,
}
_FIXED_TEXT: dict[str, Any] = {"model_type": "llama", "hidden_act": "silu", "rope_scaling": None}
_FIXED_TEXT |= dict.fromkeys(("attention_bias", "mlp_bias"), False)


def _published(width: int, hidden: int, layers: int, heads: int) -> dict[str, Any]:
    vision = {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}
    text = dict(zip(_TEXT, (width, hidden, layers, heads, 1e-5, 49_280), strict=True))
    text |= {"num_key_value_heads": heads // 3, "rope_theta": 100_000}
    config = {"model_type": "idefics3", "scale_factor": 4}
    return {**config, "vision_config": vision, "text_config": text}


PUBLISHED = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": _published(576, 1536, 30, 9),
    "HuggingFaceTB/SmolVLM-500M-Instruct": _published(960, 2560, 32, 15),
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The sizes that define a SmolVLM.

    Attributes:
        trained_grid: The side, in patches, of the pictures that it was trained on.
        pooled: The side of the square of patches that becomes one token.
        groups: The number of heads that keys and values have.
        rope_base: The base of the rotary position embedding's wavelengths.
    """

    vision: Stack
    language: Stack
    patch_size: int
    trained_grid: int
    pooled: int
    groups: int
    rope_base: float
    words: int

    @classmethod
    def for_random_weights(cls, settings: ModelSettings, words: int) -> "Architecture":
        vision, language = (
            Stack(settings.width, 4 * settings.width, layers, settings.heads, 1e-6)
            for layers in (settings.encoder_layers, settings.decoder_layers)
        )
        return cls(vision, language, 8, 8, 2, 1, 10_000, words)

    @classmethod
    def from_config(cls, config: Any) -> "Architecture":
        """Parses a `config.json`. Raises `ValueError` if it is invalid or not supported."""
        require_type(config, "idefics3", "smolvlm")
        vision = section(config, "vision_config", _VISION, {"hidden_act": ACTIVATION})
        text = section(config, "text_config", _TEXT, _FIXED_TEXT)
        # Transformers 5 saves the rotary embedding's settings in a section of their own.
        base = {"rope_theta": float(positive("rope_theta", text.get("rope_theta", 1e4), float))}
        rope = section(text, "rope_parameters", base, {"rope_type": "default"})
        groups = text.get("num_key_value_heads") or text["num_attention_heads"]
        return cls(
            vision=stack(vision, vision["intermediate_size"], vision["layer_norm_eps"]),
            language=stack(text, text["intermediate_size"], text["rms_norm_eps"]),
            patch_size=vision["patch_size"],
            trained_grid=vision["image_size"] // vision["patch_size"],
            pooled=positive("scale_factor", config.get("scale_factor", 2), int),
            groups=positive("num_key_value_heads", groups, int),
            rope_base=float(rope["rope_theta"]),
            words=text["vocab_size"],
        )
