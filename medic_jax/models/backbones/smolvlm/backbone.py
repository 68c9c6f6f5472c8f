"""SmolVLM behind the backbone interface, with MEDIC on the two pictures' tokens.

- Input: Each picture is resized to `model.smolvlm.image_size` and is not split into tiles. At the
  published 512 x 512 it becomes 8 x 8 tokens. For another size, the position embeddings are
  interpolated.
- Prompt: The published chat template, with the two pictures and then `model.smolvlm.prompt`. The
  loss covers only the caption and its end.
- LoRA: Every linear layer of the language model's blocks, and the connector. The rank is 8 by
  default, and alpha is twice the rank. SigLIP stays frozen.
- MEDIC: It reads the difference between the two pictures' standardised tokens. A linear projection
  of that difference and of MEDIC's output is added to the tokens. It starts at zero, so training
  starts from the pretrained model.
- Optimiser: AdamW from 5e-4 on a cosine schedule, with weight decay 0.01.
"""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import ModelSettings
from medic_jax.errors import UserError
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.adapted import ADAPTED_DEFAULTS, AdaptedBackbone, on_one_grid
from medic_jax.models.backbones.interface import Decoding, Encoding
from medic_jax.models.backbones.smolvlm.architecture import PUBLISHED, Architecture
from medic_jax.models.backbones.smolvlm.network import Network
from medic_jax.models.medic import Feature
from medic_jax.pretrained import clip
from medic_jax.pretrained.layers import Tuning
from medic_jax.pretrained.parameters import TensorSource
from medic_jax.text.vocabulary import UNKNOWN

if TYPE_CHECKING:
    from medic_jax.models.backbones.checkpoint import Checkpoint
    from medic_jax.models.backbones.subwords import BytePairTokenizer

PICTURE = -1  # Stands for all of a picture's tokens in a prompt.
_MARKS = ("<|im_start|>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>")
# A word vocabulary has no chat template. This prompt is about as long as the real one.
_BLANK_PROMPT = (*[UNKNOWN] * 5, PICTURE, *[UNKNOWN] * 3, PICTURE, *[UNKNOWN] * 15)


class SmolVlm(AdaptedBackbone):
    """SigLIP and the connector are the encoder, and the language model is the decoder."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **ADAPTED_DEFAULTS,
        "model.dropout": 0.0,
        "optimizer.learning_rate": 5e-4,
        "optimizer.schedule": "cosine",
        "optimizer.weight_decay": 0.01,
    }
    published = PUBLISHED
    stored_bytes = 2
    example = "a SmolVLM"
    aliases: ClassVar = {"model.text_model.lm_head.weight": "lm_head.weight"}
    weights_setting = "model.smolvlm.checkpoint"
    sizes_type = Architecture

    @classmethod
    def pixels(cls, settings: ModelSettings) -> tuple[int, int]:
        """`model.smolvlm.image_size`, rounded up to whole tokens."""
        checkpoint = cls.open(settings)
        sizes = (
            checkpoint.architecture if checkpoint else Architecture.for_random_weights(settings, 0)
        )
        height, width = settings.smolvlm.image_size
        token = sizes.patch_size * sizes.pooled
        return height + -height % token, width + -width % token

    @classmethod
    def read_tokenizer(
        cls, settings: ModelSettings, checkpoint: "Checkpoint"
    ) -> "BytePairTokenizer":
        """The prompt follows SmolVLM's chat template, whose last token starts every caption."""
        from medic_jax.models.backbones.subwords import BytePairTokenizer

        path = checkpoint.file("tokenizer.json")
        read = BytePairTokenizer.read(path, checkpoint.architecture.words, _MARKS[-1])
        if missing := [mark for mark in _MARKS if mark not in read.added]:
            raise UserError(f"{path} lacks SmolVLM's token {missing[0]}. Use the checkpoint's own.")
        begin, around, whole, end = (read.added[mark] for mark in _MARKS)
        pictures = [around, whole, PICTURE, around] * 2
        question = [begin, *read.ids("User:"), *pictures, *read.ids(settings.smolvlm.prompt), end]
        *prompt, start = *question, *read.ids("\nAssistant:")
        specials = read.specials._replace(start=start)
        return dataclasses.replace(read, specials=specials, lead=" ", prompt=tuple(prompt))

    @nn.nowrap
    def architecture(self) -> Architecture:
        if checkpoint := self.open(self.settings):
            return checkpoint.architecture
        return Architecture.for_random_weights(self.settings, len(self.vocabulary))

    @nn.nowrap
    def adapt(self, source: TensorSource) -> TensorSource:
        return clip.renamed(source)

    def setup(self) -> None:
        architecture, settings = self.architecture(), self.settings
        tuning = Tuning(settings.smolvlm.rank, settings.dropout, self.dtype)
        self.network = Network(tuning, architecture)
        # The fusion layer is zero-initialised, so that training starts from the pretrained model.
        self.fusion = nn.Dense(
            2 * architecture.language.width, dtype=self.dtype, kernel_init=nn.initializers.zeros
        )

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        """MEDIC reads how each picture's standardised tokens differ from the other's."""
        pictures = jax.lax.collapse(jnp.stack([before, after], 1), 0, 2).astype(jnp.float32)
        tokens = self.network.see(pictures / 127.5 - 1, train=train).astype(jnp.float32)
        tokens = tokens.reshape(len(before), 2, *tokens.shape[1:])
        old, new = jnp.unstack(jax.nn.standardize(tokens), axis=1)
        difference = (old - new).astype(self.dtype)
        return Encoding(difference, -difference, extras=tokens)

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        """Returns the before picture's tokens, and then the after picture's."""
        tokens = encoding.extras
        if medic_feature is not None:
            update = self.fusion(jnp.concatenate([encoding.before, medic_feature.dense()], -1))
            tokens += jnp.stack(jnp.split(update, 2, -1), 1) * tokens.std(-1, keepdims=True)
        return jax.lax.collapse(tokens, 1, 4)

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        prompt, places = self._prompt(memory)
        logits, attention = self.network.language.decode(prompt, tokens, train=train)
        return Decoding(logits, on_one_grid(attention[..., places]))

    def prefill(self, memory: jax.Array, beams: int, length: int) -> tuple[KeyValues, KeyValues]:
        return self.network.language.prefill(self._prompt(memory)[0], beams, length)

    def _prompt(self, memory: jax.Array) -> tuple[jax.Array, np.ndarray]:
        """Returns the prompt's embeddings [B, P, D], and the pictures' positions in it."""
        ids = np.array(getattr(self.vocabulary, "prompt", _BLANK_PROMPT))
        ids = np.repeat(ids, np.where(ids == PICTURE, memory.shape[1] // 2, 1))
        words = self.network.language.embed(jnp.maximum(ids, 0)).astype(memory.dtype)
        places = np.flatnonzero(ids == PICTURE)
        return jnp.tile(words, (len(memory), 1, 1)).at[:, places].set(memory), places
