"""Faster forms of a few plain functions. Each computes the same values and gradients.

This table is the only place where they are chosen. A form returns `NotImplemented` to leave
a call to the plain function. docs/speed.md gives the time that each one saves.
"""

from medic_jax.models import ops
from medic_jax.models.fast import attention, convolution, factored, matching, products
from medic_jax.models.layers.attention import attend
from medic_jax.models.medic import outputs, routers
from medic_jax.models.replaceable import Replacements

FAST_FORMS: Replacements = {
    outputs.gather_outputs: factored.gather_factors,
    routers.convolve: convolution.convolve,
    ops.project: products.project,
    ops.match_tokens: matching.match,
    attend: attention.attend,
}
