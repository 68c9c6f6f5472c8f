"""What a change-captioning model provides, so that MEDIC, training and decoding can use it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.medic import Feature
from medic_jax.models.ops import Losses, caption_loss
from medic_jax.text.vocabulary import Tokenizer, Vocabulary


class Encoding(NamedTuple):
    before: jax.Array  # Difference features [B, H, W, D]: where MEDIC attaches.
    after: jax.Array
    extras: Any = None  # Any pytree that the backbone's later stages need.


class Decoding(NamedTuple):
    logits: jax.Array  # [B, L, V]
    attention: jax.Array  # Where each position looked in the memory [B, L, N].
    extras: Any = None


class Targets(NamedTuple):
    """What a backbone's own losses may know of the truth."""

    tokens: jax.Array  # [B, L]
    changed: jax.Array  # [B]: false only for pairs that are labelled as unchanged.


class Backbone(nn.Module):
    """A difference encoder and a caption decoder, with a gap for MEDIC between them.

    Attributes:
        defaults: By dotted key, the published values of the config's placeholders.
        loss_weights: The published weight of each term that `losses` returns.
    """

    defaults: ClassVar[Mapping[str, Any]]
    loss_weights: ClassVar[Mapping[str, float]]

    settings: ModelSettings
    vocabulary: Tokenizer
    dtype: DTypeLike = jnp.float32

    @classmethod
    def defaults_for(cls, sized: Mapping[str, Any]) -> Mapping[str, Any]:
        """`defaults`, joined with values that were `sized` to a user's own dataset."""
        return {**cls.defaults, **sized}

    @classmethod
    def pixels(cls, settings: ModelSettings) -> tuple[int, int] | None:
        """The height and width at which it reads each image. None if it reads features."""
        return None

    @classmethod
    def new_tokenizer(
        cls, settings: ModelSettings, captions: Sequence[str], *, sentences: bool
    ) -> Tokenizer:
        """The tokeniser for these training captions, which may have several `sentences`."""
        return Vocabulary.from_captions(captions, sentences=sentences)

    @classmethod
    def stored_tokenizer(cls, settings: ModelSettings, stored: dict[str, Any]) -> Tokenizer:
        """The tokeniser whose `to_json` gave `stored`."""
        return Vocabulary.from_json(stored)

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        """Its `frozen` collection: weights that are neither trained nor checkpointed."""
        return {}

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        """Compares two images, given as features [B, H, W, C] or as pixels from 0 to 255."""
        raise NotImplementedError

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        """What the decoder attends to [B, N, D], given MEDIC's feature [B, H, W, 2D], if any."""
        raise NotImplementedError

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        """Predicts the successor of each of `tokens` [B, L] at once."""
        raise NotImplementedError

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        """The unweighted terms: `caption`, and one for each of `loss_weights`."""
        return {"caption": caption_loss(decoding.logits, targets.tokens)}

    def prefill(self, memory: jax.Array, beams: int, length: int) -> tuple[Any, Any]:
        """Prepares for `step`.

        Returns:
            A context that is constant and shared by a pair's beams, and an empty cache for
            `length` positions, all of whose arrays are [B, K, ...].
        """
        raise NotImplementedError

    def step(
        self, context: Any, cache: Any, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, Any]:
        """Reads `tokens` [B, K] at `position`. Returns the logits [B, K, V] and the new cache."""
        raise NotImplementedError
