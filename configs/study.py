"""The setting in which docs/results.md tests the paper's claims."""

from pathlib import Path

from ml_collections import ConfigDict

from medic_jax.config.flags import load_config


def get_config() -> ConfigDict:
    config = load_config(str(Path(__file__).with_name("demo.py")))
    config.data.synthetic.viewpoint = 0.5
    config.data.synthetic.test_pairs = 1_200
    config.optimizer.method = "adam"
    config.optimizer.learning_rate = 1.5e-3
    config.optimizer.schedule = "polynomial"  # For every backbone.
    config.train.steps = 4_000
    config.eval.meteor = False
    return config
