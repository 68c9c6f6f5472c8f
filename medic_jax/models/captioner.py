"""A backbone and MEDIC joined into one model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import LossSettings, ModelSettings
from medic_jax.models.backbones import Backbone, Decoding, Encoding, Targets, get_backbone
from medic_jax.models.dropout import Dropout
from medic_jax.models.fast import FAST, WITH_FUSED_ATTENTION
from medic_jax.models.fast.products import transpose_kernels_once
from medic_jax.models.hardware import compute_dtype
from medic_jax.models.kernels import PLAIN
from medic_jax.models.medic import Feature, Medic, MedicOutput, Routing
from medic_jax.models.ops import Losses, cross_entropy
from medic_jax.models.statistics import WholeModel
from medic_jax.models.tuned_extractor import TunedExtractor
from medic_jax.text.taxonomy import Taxonomy
from medic_jax.text.vocabulary import Tokenizer


class Batch(NamedTuple):
    """The inputs and targets of one training step."""

    before: jax.Array  # [B, H, W, C]
    after: jax.Array
    tokens: jax.Array  # [B, L]: start, words, end, padding
    labels: jax.Array  # [B, T]: true at each of a pair's types, and nowhere if they are unknown


class TrainingPass(NamedTuple):
    encoding: Encoding
    medic: MedicOutput | None
    memory: jax.Array
    decoding: Decoding
    losses: Losses  # Unweighted.


def with_coordinates(features: jax.Array) -> jax.Array:
    """Appends to [B, H, W, C] each cell's column and row, from -1 to just under 1."""
    batch, height, width, _ = features.shape
    places = np.meshgrid(2 * np.arange(width) / width - 1, 2 * np.arange(height) / height - 1)
    grid = jnp.broadcast_to(np.stack(places, -1), (batch, height, width, 2))
    return jnp.concatenate([features, grid.astype(jnp.float32)], -1)


class ChangeCaptioner(WholeModel):
    """Only `__call__`, the training pass, sees labels. `prefill` and `step` write captions.

    Attributes:
        fast: Whether the backbone and MEDIC get the `Kernels` of `models/fast/`, or the plain ones.
        extractor: If there is one, the model reads pixels and the backbone gets its features.
    """

    backbone: Backbone
    medic: Medic | None
    taxonomy: Taxonomy
    fast: bool = True
    extractor: TunedExtractor | None = None

    def __post_init__(self) -> None:
        fastest = WITH_FUSED_ATTENTION if self.backbone.settings.fused_attention else FAST
        kernels = fastest if self.fast else PLAIN
        # Flax also comes here with bound modules, which a needless clone would unbind.
        if self.backbone.kernels != kernels:
            self.backbone = self.backbone.clone(kernels=kernels)
        if self.medic and self.medic.kernels != kernels:
            self.medic = self.medic.clone(kernels=kernels)
        super().__post_init__()

    @nn.nowrap
    def step_params(self, params: Any, rows: int) -> Callable[[], Any]:
        """Returns a getter of `params` for a decoding loop that calls `step` on `rows` beams."""
        return transpose_kernels_once(params, rows) if self.fast else lambda: params

    def setup(self) -> None:
        self.drop_channels = Dropout(self.backbone.settings.feature_dropout)

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        """Runs the backbone's encoder, after two optional regularisers that the paper lacks.

        Both make scenes harder to memorise: one fades what the two images have in common, and
        the other hides the same random channels of both.
        """
        if self.extractor is not None:
            before, after = self.extractor(before, after)
        if share := self.backbone.settings.subtract_common:
            common = share / 2 * (before.astype(jnp.float32) + after)
            before, after = before - common, after - common
        if train and self.drop_channels.rate:
            kept = self.drop_channels(jnp.ones((len(before), 1, 1, before.shape[-1])), train=True)
            before, after = before * kept, after * kept
        if self.backbone.settings.coordinates:
            before, after = with_coordinates(before), with_coordinates(after)
        return self.backbone.encode(before, after, train=train)

    def __call__(self, batch: Batch, *, train: bool) -> TrainingPass:
        """Runs teacher forcing and computes every loss term. `train` turns dropout on."""
        encoding = self._stage(lambda model, *pair: model.encode(*pair, train=train), *batch[:2])
        medic, medic_losses = None, Losses()
        if self.medic is not None:
            medic, medic_losses = self._stage(
                lambda model, *inputs: model.medic.supervise(*inputs, train=train),
                *encoding[:2],
                batch.labels,
            )

        def decode(model: ChangeCaptioner, encoding: Encoding, feature: Feature | None) -> Any:
            memory = model.backbone.memory(encoding, feature, train=train)
            return memory, model.backbone.decode(memory, batch.tokens, train=train)

        memory, decoding = self._stage(decode, encoding, medic.mixture if medic else None)
        unchanged = batch.labels[:, len(self.taxonomy.changes) :].any(-1)
        losses = self._stage(
            lambda model, *inputs: model.backbone.losses(*inputs, train=train),
            encoding,
            decoding,
            Targets(batch.tokens, ~unchanged, self._scored(batch.tokens)),
        )
        return TrainingPass(encoding, medic, memory, decoding, losses | medic_losses)

    def log_likelihood(self, memory: jax.Array, tokens: jax.Array) -> jax.Array:
        """Returns the log-probability [B, K] of each pair's captions [B, K, L], with their ends."""
        flat = tokens.reshape(-1, tokens.shape[-1])
        logits = self._stage(
            lambda model, *inputs: model.backbone.decode(*inputs, train=False).logits,
            jnp.repeat(memory, tokens.shape[1], 0),
            flat,
        )
        errors = jnp.where(self._scored(flat), cross_entropy(logits[:, :-1], flat[:, 1:]), 0)
        return -errors.sum(1).reshape(tokens.shape[:2])

    @nn.nowrap
    def _scored(self, tokens: jax.Array) -> jax.Array:
        """Marks the ids after the start, up to the first that ends the caption."""
        stops = jnp.isin(tokens[:, 1:], np.array(self.backbone.vocabulary.specials.stops))
        return jnp.cumsum(stops, 1) == stops

    @nn.nowrap
    def _stage(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Runs one stage. With `model.remat`, the backward pass runs it again, to save memory."""
        remat = self.backbone.settings.remat and not self.is_mutable_collection("params")
        return (nn.remat(function) if remat else function)(self, *inputs)

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        """Loads the Flax collections that `apply` needs in addition to `params`."""
        extractor = self.extractor.load_frozen() if self.extractor else {}
        return _frozen_collection(backbone=self.backbone.load_frozen(), extractor=extractor)

    @nn.nowrap
    def frozen_shapes(self) -> dict[str, Any]:
        """Returns the shapes of `load_frozen`'s result, and reads no large backbone's weights."""
        extractor = jax.eval_shape(
            lambda x: x, self.extractor.load_frozen() if self.extractor else {}
        )
        return _frozen_collection(backbone=self.backbone.frozen_shapes(), extractor=extractor)

    @nn.nowrap
    def with_router_noise(self, deviation: float) -> "ChangeCaptioner":
        if self.medic is None:
            return self
        return self.clone(medic=self.medic.clone(router_noise=deviation))

    def encode_pair(
        self, before: jax.Array, after: jax.Array
    ) -> tuple[jax.Array, MedicOutput | None]:
        """Runs the encoder and MEDIC. Returns the decoder's memory and MEDIC's output."""
        return self.decoder_memory(self.encode(before, after, train=False))

    def decoder_memory(self, encoding: Encoding) -> tuple[jax.Array, MedicOutput | None]:
        """Runs MEDIC on encoded pairs. Returns the decoder's memory and MEDIC's output."""
        medic = None if self.medic is None else self.medic(encoding.before, encoding.after)
        return self.backbone.memory(encoding, medic.mixture if medic else None, train=False), medic

    def prefill(
        self, before: jax.Array, after: jax.Array, beams: int, length: int
    ) -> tuple[Any, Any, Routing | None]:
        """Encodes the pairs, once. Returns `step`'s context and KV cache, and the routing."""
        memory, medic = self.encode_pair(before, after)
        return *self.backbone.prefill(memory, beams, length), medic.routing if medic else None

    def step(
        self, context: Any, cache: Any, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, Any]:
        return self.backbone.step(context, cache, tokens, position)


def _frozen_collection(**parts: dict[str, Any]) -> dict[str, Any]:
    present = {name: weights for name, weights in parts.items() if weights}
    return {"frozen": present} if present else {}


def build_model(
    settings: ModelSettings,
    loss: LossSettings,
    taxonomy: Taxonomy,
    vocabulary: Tokenizer,
    extractor: TunedExtractor | None = None,
) -> ChangeCaptioner:
    dtype = compute_dtype(settings.dtype)
    backbone = get_backbone(settings.backbone)(settings, vocabulary, dtype)
    medic = Medic.build(taxonomy, settings, loss, dtype=dtype) if settings.use_medic else None
    return ChangeCaptioner(backbone, medic, taxonomy, extractor=extractor)
