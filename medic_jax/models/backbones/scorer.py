"""SCORER (Tu et al., ICCV 2023): views aligned token by token, and backward reasoning."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.backbones.backward_reasoning import draw_weights, imagine_after, resemblance
from medic_jax.models.backbones.blocks import Embedder, layer_norm
from medic_jax.models.backbones.interface import Decoding, Encoding, Targets
from medic_jax.models.backbones.shared_decoder import SHARED_DEFAULTS, SharedDecoder
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.attention import Attention
from medic_jax.models.layers.linear import Linear, pytorch_uniform
from medic_jax.models.medic import Feature
from medic_jax.models.ops import Losses, info_nce
from medic_jax.text.vocabulary import PAD

MAX_LOG_SCALE = math.log(100)


@jax.custom_vjp
def capped(log_scale: jax.Array) -> jax.Array:
    """Clips `log_scale` to at most `MAX_LOG_SCALE`.

    The authors clip the parameter after each update, so it can leave the cap again. To the same
    end, a gradient that would lower it passes even above the cap.
    """
    return jnp.minimum(log_scale, MAX_LOG_SCALE)


capped.defvjp(
    lambda x: (capped(x), x),
    lambda x, gradient: (jnp.where(x < MAX_LOG_SCALE, gradient, jnp.maximum(gradient, 0)),),
)


class Stages(NamedTuple):
    """The intermediate features of both images [B, 2, N, D] that the losses need."""

    embedded: jax.Array
    last_inputs: jax.Array  # The input of the last encoder layer.


class EncoderLayer(nn.Module):
    """Each image of [B, 2, N, D] attends to the other."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    def setup(self) -> None:
        self.attention = Attention(
            self.settings, self.dtype, self.kernels, pytorch_uniform, bias_init=None
        )
        self.norm = layer_norm(self.dtype)
        # Every layer has one in the authors' checkpoints, though only the last layer's is used.
        self.log_scale = self.param("log_scale", nn.initializers.ones, ())

    def __call__(self, images: jax.Array, *, train: bool) -> jax.Array:
        read, _ = self.attention(images, self.attention.project(images[:, ::-1]), train=train)
        return self.norm(images + read)

    def similarities(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the similarity [B, B] of each before image to each after one, and the reverse."""
        # XLA shares these two projections with those of `__call__`.
        queries, keys = self.attention.query(images), self.attention.key(images[:, ::-1])
        scale = jnp.exp(capped(self.log_scale))
        match = self.kernels.match_tokens
        return scale * match(queries[:, 0], keys[:, 0]), scale * match(queries[:, 1], keys[:, 1])


class Scorer(SharedDecoder):
    defaults: ClassVar[Mapping[str, Any]] = {**SHARED_DEFAULTS, "model.encoder_layers": 2}
    loss_weights: ClassVar[Mapping[str, float]] = {"alignment": 0.1, "cbr": 0.001}

    def setup(self) -> None:
        super().setup()
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        positions = nn.initializers.normal(1)
        self.embedder = Embedder(settings.width, dtype, kernels, pytorch_uniform, positions)
        self.encoder = [
            EncoderLayer(settings, dtype, kernels) for _ in range(settings.encoder_layers)
        ]
        self.memory_projection = Linear(settings.width, dtype, kernels, pytorch_uniform)

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        return {"cbr": draw_weights(self.settings.width)}

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        grids = self.embedder(jnp.stack([before, after], 1))
        x = embedded = grids.reshape(len(grids), 2, -1, grids.shape[-1])
        for layer in self.encoder:
            last_inputs, x = x, layer(x, train=train)
        x = x.reshape(grids.shape)
        return Encoding(x[:, 0], x[:, 1], extras=Stages(embedded, last_inputs))

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        parts = [encoding.before, encoding.after]
        x = jnp.concatenate(parts if medic_feature is None else [*parts, medic_feature.dense()], -1)
        x = self.memory_projection(x.reshape(len(x), -1, x.shape[-1]))
        return nn.relu(self.drop(x, train=train))

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        embedded, last_inputs = encoding.extras
        forward, backward = self.encoder[-1].similarities(last_inputs)

        # Padding is zeroed, but as published it still counts in the mean's denominator.
        states = jnp.where(targets.tokens[..., None] != PAD, decoding.extras.states, 0)
        sentence = states.mean(1, dtype=jnp.float32)
        cbr: dict[str, Any] = self.get_variable("frozen", "cbr")
        imagined = imagine_after(self.kernels, cbr, embedded[:, 0], sentence, self.settings.heads)
        scores = resemblance(self.kernels, cbr, imagined, embedded[:, 1])
        return {
            **super().losses(encoding, decoding, targets, train=train),
            "alignment": (info_nce(forward) + info_nce(backward)) / 2,
            "cbr": (info_nce(scores) + info_nce(scores.T)) / 2,
        }
