"""Faster forms of a few plain functions. Each computes the same values and gradients.

A form calls the plain function on the sizes and devices where it would gain nothing.
benchmarks/README.md gives the time that each one saves.
"""

import dataclasses

from medic_jax.models.fast import attention, convolution, factored, matching, memories, products
from medic_jax.models.kernels import Kernels

FAST = Kernels(
    project=products.project,
    convolve=convolution.convolve,
    match_tokens=matching.match,
    attend=attention.attend,
    factored_outputs=factored.Readout,
    read_memories=memories.read_memories,
)

# `model.fused_attention` opts in to a kernel of our own, which has not yet run on a GPU.
WITH_FUSED_ATTENTION = dataclasses.replace(FAST, attend_with_dropout=attention.attend_with_dropout)
