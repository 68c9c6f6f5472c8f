"""What the backbones share that adapt a published vision-language model with LoRA."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.config.settings import ModelSettings
from medic_jax.errors import UserError
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.interface import Backbone, Decoding
from medic_jax.pretrained.parameters import TensorSource, assemble, random_tensor
from medic_jax.text.vocabulary import Tokenizer

if TYPE_CHECKING:
    from medic_jax.models.backbones.checkpoint import Checkpoint
    from medic_jax.models.backbones.subwords import BytePairTokenizer

RANDOM = "random"
ADAPTED_DEFAULTS = {
    # These five size only the random model: a checkpoint states its own sizes.
    "model.width": 64,
    "model.heads": 4,
    "model.encoder_layers": 2,
    "model.decoder_layers": 2,
    "model.word_width": 64,
    "model.coordinates": False,
    "model.feature_dropout": 0.0,
    "model.subtract_common": 0.0,
}


class AdaptedBackbone(Backbone):
    """It reads pixels. Its `network` holds the frozen weights, and a `language` model.

    Attributes:
        published: For the checkpoints that we know, their `config.json` as far as it sets sizes,
            so that a run can be planned before the download. The first is the default.
        stored_bytes: The size of a weight in their files.
        example: Says which checkpoints will do, in an error.
        sizes_type: The dataclass whose `from_config` reads a `config.json`.
        aliases: See `Checkpoint`.
    """

    published: ClassVar[Mapping[str, Mapping[str, Any]]]
    stored_bytes: ClassVar[int]
    example: ClassVar[str]
    sizes_type: ClassVar[Any]
    aliases: ClassVar[Mapping[str, str]]
    weights_setting: ClassVar[str]
    built_in_weights = (RANDOM,)
    loss_weights: ClassVar[Mapping[str, float]] = {}

    @classmethod
    def read_tokenizer(
        cls, settings: ModelSettings, checkpoint: "Checkpoint"
    ) -> "BytePairTokenizer":
        raise NotImplementedError

    @classmethod
    def source(cls, settings: ModelSettings) -> str:
        return str(operator.attrgetter(cls.weights_setting.removeprefix("model."))(settings))

    @classmethod
    def open(cls, settings: ModelSettings) -> "Checkpoint | None":
        """Returns None for random weights."""
        if cls.source(settings) == RANDOM:
            return None
        # Imported here, so that the models need nothing but JAX, Flax and NumPy.
        from medic_jax.models.backbones.checkpoint import Checkpoint

        remedy = (
            f"Give {cls.example}, such as {next(iter(cls.published))} or a folder with its "
            "config.json, tokenizer.json and safetensors files: with "
            f"--config.{cls.weights_setting} to train, and with --weights to use a run."
        )
        return Checkpoint(cls.source(settings), cls.sizes_type.from_config, remedy, cls.aliases)

    @classmethod
    def defaults_for(cls, sized: Mapping[str, Any]) -> Mapping[str, Any]:
        """A pretrained model keeps its own defaults, whatever the size of the dataset.

        `data.max_length` is doubled: it was sized in words, and subword tokens are more numerous.
        """
        own = {"data.max_length": 2 * sized["data.max_length"], "features.align": False}
        return {**sized, **cls.defaults, **own}

    @classmethod
    def new_tokenizer(
        cls, settings: ModelSettings, captions: Sequence[str], *, sentences: bool
    ) -> Tokenizer:
        """Returns the checkpoint's tokeniser, or for the random model a word vocabulary."""
        own = cls._own_tokenizer(settings)
        return own or super().new_tokenizer(settings, captions, sentences=sentences)

    @classmethod
    def stored_tokenizer(cls, settings: ModelSettings, stored: dict[str, Any]) -> Tokenizer:
        """Refuses any checkpoint but the run's own, since the trained adapters fit no other."""
        tokenizer = cls._own_tokenizer(settings)
        found = tokenizer.to_json() if tokenizer else {}
        if others := [key for key in ("weights", "tokenizer") if found.get(key) != stored.get(key)]:
            raise UserError(
                f"This run was not trained with the {' and '.join(others)} of "
                f"{cls.source(settings)}. Give its own checkpoint with --weights=FOLDER."
            )
        return tokenizer or super().stored_tokenizer(settings, stored)

    @classmethod
    def _own_tokenizer(cls, settings: ModelSettings) -> Tokenizer | None:
        """It carries the weights' hash, so that a run records both."""
        if not (checkpoint := cls.open(settings)):
            return None
        tokenizer = cls.read_tokenizer(settings, checkpoint)
        return dataclasses.replace(tokenizer, model_digest=checkpoint.digest())

    @nn.nowrap
    def frozen_shapes(self) -> dict[str, Any]:
        def run(backbone: AdaptedBackbone) -> Decoding:
            pixels = jnp.zeros((1, *(self.pixels(self.settings) or ()), 3))
            memory = backbone.memory(
                backbone.encode(pixels, pixels, train=False), None, train=False
            )
            return backbone.decode(memory, jnp.zeros((1, 1), jnp.int32), train=False)

        return jax.eval_shape(nn.init(run, self.clone(parent=None)), jax.random.key(0))["frozen"]

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        checkpoint = self.open(self.settings)
        source = self.adapt(checkpoint.tensor) if checkpoint else random_tensor
        return {"network": assemble(self.frozen_shapes()["network"], source)}

    @nn.nowrap
    def adapt(self, source: TensorSource) -> TensorSource:
        """Translates the paths of the network's weights, if the checkpoint has other names."""
        return source

    def step(
        self, context: KeyValues, cache: KeyValues, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        return self.network.language.step(context, cache, tokens, position)


def on_one_grid(attention: jax.Array) -> jax.Array:
    """Sums the attention [B, L, 2N] to each cell over the two images, and scales it to sum to 1."""
    summed = attention.reshape(*attention.shape[:2], 2, -1).sum(2)
    return summed / (summed.sum(-1, keepdims=True) + 1e-12)
