"""SMART (Tu et al., TPAMI 2024): relative positions, change maps and a part-of-speech switch."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.backbones.blocks import Affine, gelu, layer_norm
from medic_jax.models.backbones.initializers import initializers
from medic_jax.models.backbones.interface import Decoding, Encoding, Targets
from medic_jax.models.backbones.relative_attention import RelativeAttention
from medic_jax.models.backbones.shared_decoder import SHARED_DEFAULTS, SharedDecoder
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.attention import Attention
from medic_jax.models.medic import Feature
from medic_jax.models.ops import Losses, cross_entropy, info_nce, masked_mean
from medic_jax.text import parts_of_speech
from medic_jax.text.vocabulary import PAD, Vocabulary

CONTRAST_WIDTH = 256
CONTRAST_TEMPERATURE = 0.5
LOCATOR_GROUPS = 32


def _gate_dropout(settings: ModelSettings) -> Dropout:
    """The rate is the published 0.5 at a `model.dropout` of 0.1, and proportionally less below."""
    return Dropout(min(5 * settings.dropout, 0.5))


class Findings(NamedTuple):
    """The encoder's outputs for each of the two images, other than its difference features."""

    summaries: jax.Array  # [B, 2, D]
    maps: jax.Array  # [B, 2, N]: each cell's change score, from 0 to 1.


class EncoderLayer(nn.Module):
    """Each image of [B, 2, H, W, D] attends to itself."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, grids: jax.Array, *, train: bool) -> jax.Array:
        read = RelativeAttention(self.settings, self.dtype, self.kernels, name="attention")(
            grids, train=train
        )
        return layer_norm(self.dtype, "norm")(grids + read)


class Comparison(nn.Module):
    """Prepends a summary token to each image of [B, 2, N, D], and lets each attend to the other."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool) -> jax.Array:
        inits = initializers(self.settings)
        attention = Attention(
            self.settings,
            self.dtype,
            self.kernels,
            inits.matching,
            inits.matched_values,
            name="attention",
        )
        norm = layer_norm(self.dtype, "norm")

        def read(image: jax.Array, other: jax.Array) -> jax.Array:
            return norm(image + attention(image, attention.project(other), train=train)[0])

        summaries = self.param("summaries", nn.initializers.normal(1), (2, images.shape[-1]))
        summaries = jnp.tile(summaries.astype(self.dtype)[None, :, None], (len(images), 1, 1, 1))
        x = jnp.concatenate([summaries, images], 2)
        # As published, the after image attends to the before image's already updated tokens.
        before = read(x[:, 0], x[:, 1])
        return jnp.stack([before, read(x[:, 1], before)], 1)


class Locator(nn.Module):
    """Scores each cell of both images [B, 2, N, D] from 0 to 1, by their gated difference."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool) -> jax.Array:
        width, dtype = self.settings.width, self.dtype
        linear = functools.partial(Affine, dtype=dtype, kernels=self.kernels)
        drop = functools.partial(_gate_dropout(self.settings), train=train)
        difference = images[:, 1:] - images[:, :1]

        def mix(name: str) -> jax.Array:
            shared = linear(width, use_bias=False, name=f"{name}_difference")(difference)
            return shared + linear(width, name=f"{name}_image")(images)

        gated = drop(nn.sigmoid(mix("gate"))) * drop(nn.tanh(mix("content")))
        x = jnp.concatenate(jnp.broadcast_arrays(images, difference, gated), -1)

        # A quarter of the width, in whole groups of at least two channels.
        channels = LOCATOR_GROUPS * max(width // (4 * LOCATOR_GROUPS), 2)
        x = linear(channels, bias_init=None, name="hidden")(x)
        norm = nn.GroupNorm(LOCATOR_GROUPS, epsilon=1e-5, dtype=dtype, name="norm")
        x = norm(x.reshape(-1, *x.shape[2:])).reshape(x.shape)
        x = nn.relu(Dropout(self.settings.dropout)(x, train=train))
        logits = linear(1, bias_init=None, name="out")(x)
        return nn.sigmoid(logits[..., 0].astype(jnp.float32))


class Switch(nn.Module):
    """Predicts the next word's part of speech, and gates the cross-attention output with it."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(
        self, text: jax.Array, read: jax.Array, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the gated `read` [..., D], and the part-of-speech logits."""
        width, dtype, kernels = self.settings.width, self.dtype, self.kernels
        drop = functools.partial(_gate_dropout(self.settings), train=train)
        linear = functools.partial(
            Affine, dtype=dtype, kernels=kernels, kernel_init=initializers(self.settings).decoder
        )

        hidden = drop(gelu(linear(width, name="class_hidden")(text)))
        logits = drop(linear(parts_of_speech.CLASSES, name="class_logits")(hidden))
        embedded = linear(width, name="class_embedding")(nn.softmax(logits.astype(jnp.float32)))
        x = jnp.concatenate([text, layer_norm(dtype, "class_norm")(drop(embedded)), read], -1)
        hidden = drop(gelu(linear(3 * width, name="gate_hidden")(x)))
        gate = nn.sigmoid(linear(width, name="gate")(hidden))
        return layer_norm(dtype, "norm")((1 + gate) * read), logits


class Smart(SharedDecoder):
    defaults: ClassVar[Mapping[str, Any]] = {**SHARED_DEFAULTS, "model.encoder_layers": 1}
    loss_weights: ClassVar[Mapping[str, float]] = {
        "pos": 0.4,
        "contrastive": 0.1,
        "sparsity": 0.0025,
    }
    switch_type = Switch

    vocabulary: Vocabulary

    @classmethod
    def new_tokenizer(
        cls, settings: ModelSettings, captions: Sequence[str], *, sentences: bool
    ) -> Vocabulary:
        vocabulary = Vocabulary.from_captions(captions, sentences=sentences)
        return dataclasses.replace(vocabulary, tags=parts_of_speech.tag(vocabulary.words))

    def setup(self) -> None:
        super().setup()
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        self.projection = Affine(settings.width, dtype, kernels, initializers(settings).features)
        self.projection_norm = layer_norm(dtype)
        self.encoder = [
            EncoderLayer(settings, dtype, kernels) for _ in range(settings.encoder_layers)
        ]
        self.comparison = Comparison(settings, dtype, kernels)
        self.locator = Locator(settings, dtype, kernels)
        self.contrast_head = Affine(CONTRAST_WIDTH, dtype, kernels)
        self.memory_projection = Affine(settings.width, dtype, kernels)

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        grids = self.projection_norm(self.projection(jnp.stack([before, after], 1)))
        grids = self.drop(grids, train=train)
        for layer in self.encoder:
            grids = layer(grids, train=train)
        compared = self.comparison(grids.reshape(len(grids), 2, -1, grids.shape[-1]), train=train)
        summaries, images = compared[:, :, 0], compared[:, :, 1:]
        findings = Findings(summaries, self.locator(images, train=train))
        grids = images.reshape(grids.shape)
        return Encoding(grids[:, 0], grids[:, 1], extras=findings)

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        """Builds three tokens: each image pooled with its change map, and their difference."""

        def pool(before: jax.Array, after: jax.Array) -> jax.Array:
            maps, grids = encoding.extras.maps, jnp.stack([before, after], 1)
            return jnp.sum(maps[..., None] * grids.reshape(*maps.shape, -1), 2)

        x = pool(encoding.before, encoding.after)
        if medic_feature is not None:
            x = jnp.concatenate([x, pool(*jnp.split(medic_feature.dense(), 2, -1))], -1)
        x = self.memory_projection(jnp.concatenate([x, x[:, 1:] - x[:, :1]], 1))
        return nn.relu(self.drop(x, train=train))

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        summaries, maps = encoding.extras
        embedded = self.contrast_head(summaries).astype(jnp.float32)
        scores = embedded[:, 0] @ embedded[:, 1].T / CONTRAST_TEMPERATURE
        following = targets.tokens[:, 1:]
        classes = jnp.take(parts_of_speech.classes_by_id(self.vocabulary), following)
        class_losses = cross_entropy(decoding.extras.class_logits[:, :-1], classes)
        return {
            **super().losses(encoding, decoding, targets, train=train),
            "pos": masked_mean(class_losses, following != PAD),
            "contrastive": (info_nce(scores) + info_nce(scores.T)) / 2,
            "sparsity": masked_mean(maps.sum(2).mean(1), targets.changed),
        }
