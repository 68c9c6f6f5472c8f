"""DIRL+MEDIC on Dubai-CC, with untuned settings. See data_prep/dubai_cc.md for the data."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "dubai_cc"
    config.data.source = "data/dubai_cc"
    config.data.max_length = 28
    config.train.steps = 1_000
    config.train.batch_size = 32
    config.train.checkpoint_every = 100
    return config
