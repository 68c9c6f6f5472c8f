"""DIRL+MEDIC on SECOND-CC, with untuned settings. See data_prep/second_cc.md for the data."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "second_cc"
    config.data.source = "data/second_cc"
    config.data.max_length = 52
    config.train.steps = 13_000
    config.train.batch_size = 128
    return config
