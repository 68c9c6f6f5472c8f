"""Decodes prepared pairs for readers who come through TFDS, in NumPy or in TensorFlow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf

from medic_jax.datasets.records import referenced_file
from medic_jax.io.images import load_image


class Picture(tfds.features.Image):
    """An image file of any format, decoded as upright RGB. Prepared datasets store this name.

    TFDS's own decoders ignore EXIF orientation, and may keep alpha or fail on TIFF.
    """

    def decode_example_np(self, example: bytes) -> np.ndarray:
        if example.startswith(b'["'):  # A `file_reference`.
            return np.load(referenced_file(example))
        return np.asarray(load_image(example))

    def decode_example(self, example: Any) -> Any:
        pixels = tf.numpy_function(self.decode_example_np, [example], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, self.shape)


def as_tf_data(records: Sequence[bytes], shuffle: bool, config: tfds.ReadConfig) -> Any:
    """Returns serialised examples as a `tf.data.Dataset`, which TFDS cannot do for ArrayRecord."""
    rows = tf.data.Dataset.range(len(records))
    if context := config.input_context:
        rows = rows.shard(context.num_input_pipelines, context.input_pipeline_id)
    if shuffle:
        rows = rows.shuffle(
            len(records), config.shuffle_seed, config.shuffle_reshuffle_each_iteration
        )

    def read(row: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(records.__getitem__, [row], tf.string), ())

    return rows.map(read)
