"""DIRL+MEDIC on multi-change Spot-the-Diff. See data_prep/spot_the_diff_multi.md for the data."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "spot_the_diff_multi"
    config.data.source = "data/spot_the_diff"
    config.data.multi_change = True
    config.data.max_length = 70  # 60 words, the stops between sentences, the start and the end.
    config.train.steps = 50_000
    config.train.batch_size = 128
    return config
