"""BLIP2IDC behind the backbone interface, with MEDIC between the ViT and the Q-Former.

The paper does not say where MEDIC attaches, so this is our choice. MEDIC reads the upper and lower
halves of the ViT's output as the two images' features, each 8x16x1408. A linear projection of those
features and MEDIC's output is added to them before the Q-Former. The projection starts at zero, so
training starts from the pretrained model.

Unlike medic-jax, the official BLIP2IDC blurs the Image Editing Request images and chooses its
checkpoint by validation loss. Its scorer also replaces a correct "no change" caption with one of
the references.
"""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import ModelSettings
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.adapted import ADAPTED_DEFAULTS, AdaptedBackbone, on_one_grid
from medic_jax.models.backbones.blip2.architecture import OPT_2_7B, RANDOM_IMAGE_SIZE, Architecture
from medic_jax.models.backbones.blip2.network import Blip2
from medic_jax.models.backbones.interface import Decoding, Encoding, Targets
from medic_jax.models.medic import Feature
from medic_jax.models.ops import Losses, cross_entropy
from medic_jax.pretrained import clip
from medic_jax.pretrained.layers import Tuning

if TYPE_CHECKING:
    from medic_jax.models.backbones.checkpoint import Checkpoint
    from medic_jax.models.backbones.subwords import BytePairTokenizer

_MEAN, _STD = np.array([clip.MEAN, clip.STD], np.float32).reshape(2, 1, 1, 1, 3)


class Blip2Idc(AdaptedBackbone):
    """BLIP2IDC. The ViT is the encoder, and the Q-Former and OPT together are the decoder."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **ADAPTED_DEFAULTS,
        "model.dropout": 0.1,
        "optimizer.learning_rate": 5e-5,
        "optimizer.schedule": "constant",
        "optimizer.weight_decay": 0.01,
    }
    published: ClassVar = {"Salesforce/blip2-opt-2.7b": OPT_2_7B}
    stored_bytes = 4
    example = "a BLIP-2 with OPT"
    aliases: ClassVar = {
        "language_model.model.decoder.embed_tokens.weight": "language_model.lm_head.weight"
    }
    weights_setting = "model.blip2.checkpoint"
    sizes_type = Architecture

    @classmethod
    def pixels(cls, settings: ModelSettings) -> tuple[int, int]:
        checkpoint = cls.open(settings)
        side = checkpoint.architecture.image_size if checkpoint else RANDOM_IMAGE_SIZE
        return side // 2, side

    @classmethod
    def read_tokenizer(
        cls, settings: ModelSettings, checkpoint: "Checkpoint"
    ) -> "BytePairTokenizer":
        from medic_jax.models.backbones.subwords import BytePairTokenizer

        sizes = checkpoint.architecture
        read = BytePairTokenizer.read(checkpoint.file("tokenizer.json"), sizes.words, sizes.start)
        # The pretrained model ends a caption with a newline, and the fine-tuned one with `start`.
        stops = (sizes.start, *read.ids("\n"))
        return dataclasses.replace(read, specials=read.specials._replace(stops=stops))

    @nn.nowrap
    def architecture(self) -> Architecture:
        if checkpoint := self.open(self.settings):
            return checkpoint.architecture
        words, start = len(self.vocabulary), self.vocabulary.specials.start
        return Architecture.for_random_weights(self.settings, words, start)

    def setup(self) -> None:
        architecture, settings = self.architecture(), self.settings
        self.network = Blip2(
            Tuning(settings.blip2.rank, settings.dropout, self.dtype), architecture
        )
        # The fusion layer is zero-initialised, so that training starts from the pretrained model.
        self.fusion = nn.Dense(
            2 * architecture.vision.width, dtype=self.dtype, kernel_init=nn.initializers.zeros
        )

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        """The ViT sees `before` above `after`. Each image's features are its half of the grid."""
        image = jnp.concatenate([before, after], 1).astype(jnp.float32)
        hidden = self.network.see((image / 255 - _MEAN) / _STD, train=train)
        halves = hidden[:, 1:].reshape(len(hidden), 2, *self.network.architecture.grid, -1)
        halves = halves.astype(self.dtype)
        return Encoding(halves[:, 0], halves[:, 1], extras=hidden)

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        hidden = encoding.extras
        if medic_feature is None:
            return hidden
        update = self.fusion(
            jnp.concatenate([encoding.before, encoding.after, medic_feature.dense()], -1)
        )
        stacked = jnp.concatenate(jnp.split(update, 2, -1), 1)
        return hidden.at[:, 1:].add(stacked.reshape(len(hidden), -1, hidden.shape[-1]))

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        logits, attention = self.network.decode(memory, tokens, train=train)
        return Decoding(logits, on_one_grid(attention[..., 1:]))

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        """The loss includes padding, which is the end token and teaches the model to stop."""
        return {"caption": cross_entropy(decoding.logits[:, :-1], targets.tokens[:, 1:]).mean()}

    def prefill(self, memory: jax.Array, beams: int, length: int) -> tuple[KeyValues, KeyValues]:
        return self.network.prefill(memory, beams, length)
