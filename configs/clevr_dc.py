"""The paper's DIRL+MEDIC on CLEVR-DC. See data_prep/clevr_dc.md for the data."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "clevr_dc"
    config.data.source = "data/clevr_dc"
    config.data.max_length = 40
    config.train.steps = 50_000
    config.train.batch_size = 128
    return config
