"""The interface through which MEDIC, training and decoding use a change-captioning model."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.fast import FAST
from medic_jax.models.kernels import Kernels
from medic_jax.models.medic import Feature
from medic_jax.models.ops import Losses, cross_entropy, masked_mean
from medic_jax.text.vocabulary import Tokenizer, Vocabulary


class Encoding(NamedTuple):
    before: jax.Array  # Difference features [B, H, W, D]: where MEDIC attaches.
    after: jax.Array
    extras: Any = None  # Any pytree that the backbone's later stages need.


class Decoding(NamedTuple):
    logits: jax.Array  # [B, L, V]
    attention: jax.Array  # Each position's attention over the memory [B, L, N].
    extras: Any = None


class Targets(NamedTuple):
    """The ground truth that a backbone's own losses may read."""

    tokens: jax.Array  # [B, L]
    changed: jax.Array  # [B]: false only for pairs that are labelled as unchanged.
    scored: jax.Array  # [B, L - 1]: true for the words after the start, and for the end.


class Backbone(nn.Module):
    """A difference encoder and a caption decoder. MEDIC runs between the two.

    Attributes:
        defaults: The published values of the config's placeholders, by dotted key.
        loss_weights: The published weight of each term that `losses` returns.
        weights_setting: The dotted key that names its own pretrained weights, if it has any.
            `--weights` then overrides that setting, in place of `features.weights`.
        built_in_weights: Values of that setting that are not paths, whatever files exist.
        kernels: The plain or the fast forms, to be handed on to the layers.
    """

    defaults: ClassVar[Mapping[str, Any]]
    loss_weights: ClassVar[Mapping[str, float]]
    weights_setting: ClassVar[str | None] = None
    built_in_weights: ClassVar[tuple[str, ...]] = ()

    settings: ModelSettings
    vocabulary: Tokenizer
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = FAST

    @classmethod
    def defaults_for(cls, sized: Mapping[str, Any]) -> Mapping[str, Any]:
        """Combines `defaults` with the values that were `sized` to a user's own dataset."""
        return {**cls.defaults, **sized}

    @classmethod
    def pixels(cls, settings: ModelSettings) -> tuple[int, int] | None:
        """Returns the input images' height and width, or None if the backbone takes features."""
        return None

    @classmethod
    def new_tokenizer(
        cls, settings: ModelSettings, captions: Sequence[str], *, sentences: bool
    ) -> Tokenizer:
        """Builds the tokeniser for the training captions, which may have several `sentences`."""
        return Vocabulary.from_captions(captions, sentences=sentences)

    @classmethod
    def stored_tokenizer(cls, settings: ModelSettings, stored: dict[str, Any]) -> Tokenizer:
        """Restores a tokeniser from the result of its `to_json`."""
        return Vocabulary.from_json(stored)

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        """Loads the `frozen` collection: weights that are neither trained nor checkpointed."""
        return {}

    @nn.nowrap
    def frozen_shapes(self) -> dict[str, Any]:
        """Returns the shapes of `load_frozen`'s result. Override it if loading is slow."""
        return jax.eval_shape(self.load_frozen)

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        """Compares two images, given as features [B, H, W, C] or as pixels from 0 to 255."""
        raise NotImplementedError

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        """Builds the tokens [B, N, D] that the decoder attends to, with MEDIC's feature if any."""
        raise NotImplementedError

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        """Teacher forcing: predicts the token that follows each of `tokens` [B, L]."""
        raise NotImplementedError

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        """Returns the unweighted terms: `caption`, and one for each of `loss_weights`."""
        errors = cross_entropy(decoding.logits[:, :-1], targets.tokens[:, 1:])
        return {"caption": masked_mean(errors, targets.scored)}

    def prefill(self, memory: jax.Array, beams: int, length: int) -> tuple[Any, Any]:
        """Prepares for `step`.

        Returns:
            A context that is constant and shared by a pair's beams, and an empty KV cache for
            `length` positions, all of whose arrays are [B, K, ...].
        """
        raise NotImplementedError

    def step(
        self, context: Any, cache: Any, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, Any]:
        """Reads `tokens` [B, K] at `position`. Returns the logits [B, K, V] and the new cache."""
        raise NotImplementedError
