"""SmolVLM: SigLIP, a connector that turns its patches into tokens, and the language model.

A frozen weight's path, joined with dots, is its name in a Transformers checkpoint.
"""

import flax.linen as nn
import jax

from medic_jax.models.backbones.lora import LoraLinear
from medic_jax.models.backbones.smolvlm.architecture import ACTIVATION, Architecture
from medic_jax.models.backbones.smolvlm.llama import Llama
from medic_jax.pretrained.layers import Frozen
from medic_jax.pretrained.vit import Vit

# SigLIP reads a large batch in parts of at least this many pictures. Its attention weights take
# 50 MB for each picture of 512 pixels.
_PICTURES_AT_ONCE = 32


class Network(Frozen):
    architecture: Architecture

    def setup(self) -> None:
        tuning, sizes = self.tuning, self.architecture
        shape = sizes.vision, sizes.patch_size, sizes.trained_grid, ACTIVATION
        self.vision = Vit(tuning, *shape, class_token=False, name="model.vision_model")
        name = "model.connector.modality_projection.proj"
        self.connector = LoraLinear(tuning, sizes.language.width, use_bias=False, name=name)
        self.language = Llama(tuning, sizes, name="model.text_model")

    def see(self, pictures: jax.Array, *, train: bool) -> jax.Array:
        """Maps pictures [B, H, W, 3], from -1 to 1, to a grid of tokens [B, h, w, D]."""
        side, patch_size = self.architecture.pooled, self.architecture.patch_size
        rows, columns = (pixels // (side * patch_size) for pixels in pictures.shape[1:3])
        squares = self._patches(pictures).reshape(len(pictures), rows, side, columns, side, -1)
        return self.connector(jax.lax.collapse(squares.swapaxes(2, 3), 3), train=train)

    def _patches(self, pictures: jax.Array) -> jax.Array:
        count = len(pictures)
        parts = max(
            (n for n in range(1, count // _PICTURES_AT_ONCE + 1) if count % n == 0), default=1
        )
        if parts == 1:
            return self.vision(pictures)
        # A part takes every `parts`th picture, so that it stays spread over all the devices.
        each = nn.scan(
            lambda vision, _, x: (None, vision(x)),
            variable_broadcast="frozen",
            in_axes=1,
            out_axes=1,
        )
        _, patches = each(self.vision, None, pictures.reshape(-1, parts, *pictures.shape[1:]))
        return jax.lax.collapse(patches, 0, 2)
