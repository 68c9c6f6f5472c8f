"""The networks. This package needs only JAX, Flax, Optax and NumPy.

Axis letters, here and throughout `medic_jax`:

    B  pairs in a batch         T  change types, one expert each
    H  rows of the grid         S  memory slots of an expert
    W  columns of the grid      L  positions in a caption
    N  grid tokens, H * W       V  words in the vocabulary
    D  the model's width        K  beams
    C  other channels           A  attention heads, each E wide

A marker such as S.7 is an equation of the paper, and one such as 0.M is one of its appendices.
"""
