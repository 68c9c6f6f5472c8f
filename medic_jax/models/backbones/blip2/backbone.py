"""BLIP2IDC behind the backbone interface, with MEDIC between the ViT and the Q-Former."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import ModelSettings
from medic_jax.errors import UserError
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blip2.architecture import RANDOM_IMAGE_SIZE, Architecture
from medic_jax.models.backbones.blip2.network import Blip2, frozen_shapes
from medic_jax.models.backbones.interface import Backbone, Decoding, Encoding, Targets
from medic_jax.models.medic import Feature
from medic_jax.models.ops import Losses, cross_entropy
from medic_jax.pretrained import clip
from medic_jax.pretrained.layers import Tuning
from medic_jax.pretrained.parameters import assemble, random_tensor
from medic_jax.text.vocabulary import Tokenizer

if TYPE_CHECKING:
    from medic_jax.models.backbones.blip2.checkpoint import Checkpoint

RANDOM = "random"

_MEAN, _STD = np.array([clip.MEAN, clip.STD], np.float32).reshape(2, 1, 1, 1, 3)


class Blip2Idc(Backbone):
    """BLIP2IDC. The ViT is the encoder, and the Q-Former and OPT together are the decoder."""

    defaults: ClassVar[Mapping[str, Any]] = {
        # These five size only the random model: a checkpoint states its own sizes.
        "model.width": 64,
        "model.heads": 4,
        "model.encoder_layers": 2,
        "model.decoder_layers": 2,
        "model.word_width": 64,
        "model.dropout": 0.1,
        "model.coordinates": False,
        "model.feature_dropout": 0.0,
        "model.subtract_common": 0.0,
        "optimizer.learning_rate": 5e-5,
        "optimizer.schedule": "constant",
        "optimizer.weight_decay": 0.01,
    }
    loss_weights: ClassVar[Mapping[str, float]] = {}
    weights_setting = "model.blip2.checkpoint"
    built_in_weights = (RANDOM,)

    @classmethod
    def defaults_for(cls, sized: Mapping[str, Any]) -> Mapping[str, Any]:
        """A pretrained model keeps its own defaults, whatever the size of the dataset.

        `data.max_length` is doubled: it was sized in words, and subword tokens are more numerous.
        """
        own = {"data.max_length": 2 * sized["data.max_length"], "features.align": False}
        return {**sized, **cls.defaults, **own}

    @classmethod
    def pixels(cls, settings: ModelSettings) -> tuple[int, int]:
        checkpoint = _open(settings)
        side = checkpoint.architecture.image_size if checkpoint else RANDOM_IMAGE_SIZE
        return side // 2, side

    @classmethod
    def new_tokenizer(
        cls, settings: ModelSettings, captions: Sequence[str], *, sentences: bool
    ) -> Tokenizer:
        """Returns the checkpoint's tokeniser, or for the random model a word vocabulary."""
        if checkpoint := _open(settings):
            return checkpoint.tokenizer()
        return super().new_tokenizer(settings, captions, sentences=sentences)

    @classmethod
    def stored_tokenizer(cls, settings: ModelSettings, stored: dict[str, Any]) -> Tokenizer:
        """Refuses any checkpoint but the run's own, since the trained adapters fit no other."""
        checkpoint = _open(settings)
        tokenizer = checkpoint.tokenizer() if checkpoint else None
        found = tokenizer.to_json() if tokenizer else {}
        if others := [key for key in ("weights", "tokenizer") if found.get(key) != stored.get(key)]:
            raise UserError(
                f"This run was not trained with the {' and '.join(others)} of "
                f"{settings.blip2.checkpoint}. Give its own checkpoint with --weights=FOLDER."
            )
        return tokenizer or super().stored_tokenizer(settings, stored)

    @nn.nowrap
    def architecture(self) -> Architecture:
        if checkpoint := _open(self.settings):
            return checkpoint.architecture
        words, start = len(self.vocabulary), self.vocabulary.specials.start
        return Architecture.for_random_weights(self.settings, words, start)

    @nn.nowrap
    def frozen_shapes(self) -> dict[str, Any]:
        """Returns the shapes of `load_frozen`'s result, without reading any weights."""
        return {"network": frozen_shapes(self.architecture(), self._tuning())}

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        checkpoint = _open(self.settings)
        source = checkpoint.tensor if checkpoint else random_tensor
        return {"network": assemble(self.frozen_shapes()["network"], source)}

    def setup(self) -> None:
        architecture = self.architecture()
        self.network = Blip2(self._tuning(), architecture)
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
        """The returned attention covers one grid: each cell's is summed over the two images."""
        logits, attention = self.network.decode(memory, tokens, train=train)
        on_grid = attention[..., 1:].reshape(*tokens.shape, 2, -1).sum(2)
        return Decoding(logits, on_grid / (on_grid.sum(-1, keepdims=True) + 1e-12))

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        """The loss includes padding, which is the end token and teaches the model to stop."""
        return {"caption": cross_entropy(decoding.logits[:, :-1], targets.tokens[:, 1:]).mean()}

    def prefill(self, memory: jax.Array, beams: int, length: int) -> tuple[KeyValues, KeyValues]:
        return self.network.prefill(memory, beams, length)

    def step(
        self, context: KeyValues, cache: KeyValues, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        return self.network.step(context, cache, tokens, position)

    @nn.nowrap
    def _tuning(self) -> Tuning:
        return Tuning(self.settings.blip2.rank, self.settings.dropout, self.dtype)


def _open(settings: ModelSettings) -> "Checkpoint | None":
    if settings.blip2.checkpoint == RANDOM:
        return None
    # Imported here, so that the models need nothing but JAX, Flax and NumPy.
    from medic_jax.models.backbones.blip2.checkpoint import Checkpoint

    return Checkpoint(settings.blip2.checkpoint)
