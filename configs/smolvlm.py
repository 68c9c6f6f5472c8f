"""SmolVLM with MEDIC on generated pairs. `data.source` may name a folder of pictures for them."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.name = "photos"
    config.data.max_length = 24
    config.data.photos.pairs = 4_000
    config.data.photos.validation_pairs = 16
    config.data.photos.test_pairs = 32

    config.model.backbone = "smolvlm"
    config.model.smolvlm.image_size = (256, 256)  # The generated pictures have 252 pixels.
    config.model.medic.slots = 32
    config.model.medic.router_width = 64

    config.optimizer.learning_rate = 1e-3
    config.optimizer.warmup_steps = 20
    config.optimizer.clip_norm = 1.0
    config.train.steps = 500
    config.train.batch_size = 8
    config.train.log_every = 10
    # Only the last step is kept: on so few pairs, CIDEr favours a model that never sees a change.
    config.train.checkpoint_every = 500
    config.eval.batch_size = 16
    config.eval.meteor = False
    return config
