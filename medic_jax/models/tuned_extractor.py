"""A feature extractor that runs inside the model, so that its last blocks can be trained."""

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

if TYPE_CHECKING:  # The models need only JAX, Flax and NumPy.
    from medic_jax.vision.encoders import ImageEncoder

# Adam's steps do not depend on the gradient's size, so this scales the blocks' learning rate.
PACE = 0.1


class TunedExtractor(nn.Module):
    """Its one parameter is the change to the last `blocks`, whose pretrained weights stay frozen.

    Attributes:
        weights: The source of those weights, or "" for the encoder's default.
    """

    encoder: "ImageEncoder"
    weights: str
    blocks: int

    @nn.nowrap
    def load_frozen(self) -> dict[str, Any]:
        tensors = self.encoder.read(self.weights or self.encoder.default_weights)
        return {"weights": self.encoder.prepare(tensors)}

    @nn.compact
    def __call__(self, before: jax.Array, after: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Maps pixels [B, H, W, 3] to features [B, h, w, C]."""

        def tune(blocks: Any) -> Any:
            flat, unravel = ravel_pytree(blocks)
            return unravel(flat + PACE * self.param("change", nn.initializers.zeros, flat.shape))

        params = self.encoder.tuned(self.get_variable("frozen", "weights"), self.blocks, tune)
        pixels = jax.lax.collapse(jnp.stack([before, after], 1), 0, 2)
        features = self.encoder(params, self.encoder.normalise(pixels))
        return features[::2], features[1::2]
