"""The LoRA layer that adapts a pretrained model's frozen weights."""

import flax.linen as nn
import jax

from medic_jax.models.dropout import Dropout
from medic_jax.models.layers.linear import fan_in_uniform
from medic_jax.pretrained.layers import Frozen, add, project

LORA_SCALE = 2.0  # LoRA's alpha divided by its rank.


class LoraLinear(Frozen):
    """A frozen linear layer plus a trainable low-rank update, which starts at zero."""

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        inputs, rank, dtype = x.shape[-1], self.tuning.rank, self.tuning.dtype
        down = self.param("lora_A", fan_in_uniform(inputs), (rank, inputs))
        up = self.param("lora_B", nn.initializers.zeros, (self.features, rank))
        kept = Dropout(self.tuning.dropout / 2)(x, train=train)
        update = project(project(kept, down.astype(dtype)), up.astype(dtype))
        y = project(x, self.weight("weight", self.features, inputs))
        y = add(y, self.weight("bias", self.features)) if self.use_bias else y
        return y + LORA_SCALE * update
