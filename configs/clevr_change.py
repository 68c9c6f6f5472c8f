"""The paper's DIRL+MEDIC on CLEVR-Change. See data_prep/clevr_change.md for the data."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "clevr_change"
    config.data.source = "data/clevr_change"
    config.data.max_length = 24
    config.model.coordinates = True
    config.train.steps = 30_000
    config.train.batch_size = 128  # Pairs. The release takes 64 scenes of two pairs each.
    return config
