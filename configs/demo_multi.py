"""The demo's model on synthetic scenes in which up to three things change at once."""

from pathlib import Path

from ml_collections import ConfigDict

from medic_jax.config.flags import load_config


def get_config() -> ConfigDict:
    config = load_config(str(Path(__file__).with_name("demo.py")))
    config.data.multi_change = True
    config.data.synthetic.most_changes = 3
    config.data.max_length = 32  # The longest three sentences, their stops, the start and the end.
    return config
