"""Functions and values of earlier releases that have no exact counterpart now."""

from medic_jax.vision.encoders import EXTRACTORS, ResNetEncoder

DEFAULT_WEIGHTS = {name: encoder.default_weights for name, encoder in EXTRACTORS.items()}
MEAN, STD = ResNetEncoder.mean, ResNetEncoder.std
