"""The paper's DIRL+MEDIC on Image Editing Request. See data_prep/image_editing_request.md."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "image_editing_request"
    config.data.source = "data/image_editing_request"
    config.data.max_length = 62
    config.train.steps = 13_000
    config.train.batch_size = 128
    return config
