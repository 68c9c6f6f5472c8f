"""A small DIRL for DeepPCB's crops, trained briefly enough for ten runs on one CPU core."""

from ml_collections import ConfigDict

from benchmarks.deep_pcb.boards import TYPES
from benchmarks.deep_pcb.crops import SIZE
from medic_jax.config.flags import load_config
from medic_jax.config.presets import PRESETS


def get_config() -> ConfigDict:
    config = load_config("study", PRESETS["muon"])
    config.data.name = "custom"
    config.data.max_length = 14
    config.data.custom.asymmetric = ",".join(TYPES)  # Swapping the images makes an open a short.
    config.features.image_size = (SIZE, SIZE)
    config.model.width = 64
    config.model.subtract_common = 0.8
    config.train.steps = 1_000
    config.train.checkpoint_every = 250
    return config
