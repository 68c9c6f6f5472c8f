"""Every stage at a tiny size, with no download. It checks the installation, and learns nothing."""

from ml_collections import ConfigDict

from medic_jax.config import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.max_length = 24
    config.data.synthetic.train_pairs = 24
    config.data.synthetic.validation_pairs = 6
    config.data.synthetic.test_pairs = 6
    config.data.synthetic.image_size = (32, 48)

    config.features.extractor = "resnet18"
    config.features.weights = "random"
    config.features.image_size = (32, 48)

    config.model.width = 16
    config.model.heads = 2
    config.model.encoder_layers = 1
    config.model.decoder_layers = 1
    config.model.word_width = 16
    config.model.blip2.checkpoint = "random"
    config.model.smolvlm.checkpoint = "random"
    config.model.smolvlm.image_size = (32, 48)
    config.model.medic.slots = 8
    config.model.medic.router_width = 8

    config.optimizer.learning_rate = 1e-2
    config.train.steps = 40
    config.train.batch_size = 8
    config.train.log_every = 5
    config.train.checkpoint_every = 10
    config.eval.meteor = False
    return config
