"""Your own pairs: medic --config=configs/custom.py --config.data.source=pairs.csv

docs/custom.md describes the manifest, and how the placeholders are sized to your data.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "custom"
    config.data.max_length = placeholder(int)

    config.features.extractor = placeholder(str)
    config.features.align = placeholder(bool)
    config.features.image_size = (160, 160)
    config.features.batch_size = 16

    config.model.use_medic = placeholder(bool)
    config.model.feature_dropout = placeholder(float)
    config.model.subtract_common = placeholder(float)
    config.model.medic.slots = placeholder(int)
    config.model.medic.router_width = placeholder(int)

    config.optimizer.clip_norm = 1.0
    config.optimizer.weight_decay = 0.1
    config.train.steps = placeholder(int)
    config.train.batch_size = placeholder(int)
    config.train.checkpoint_every = placeholder(int)
    config.train.patience = 5
    config.eval.batch_size = 64
    config.eval.baseline = True
    return config
