"""The model for photographs. `data.source` is a folder of pictures to build its scenes from."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "photos"
    config.features.extractor = "dinov2_small"
    config.features.image_size = (252, 252)
    config.features.batch_size = 4

    config.model.task = "locate"
    config.model.backbone = "aligner"
    config.model.width = 96
    config.model.encoder_layers = 4
    config.model.feature_dropout = 0.4
    config.model.medic.slots = 16
    config.model.medic.router_width = 32
    config.model.medic.balance_classes = True
    config.loss.router = 0.3

    config.optimizer.method = "muon"
    config.optimizer.learning_rate = 4e-3
    config.optimizer.weight_decay = 0.15
    config.optimizer.clip_norm = 3.0
    config.optimizer.ema_decay = 0.99
    config.train.steps = 3_600
    config.train.batch_size = 16
    config.train.checkpoint_every = 400
    return config
