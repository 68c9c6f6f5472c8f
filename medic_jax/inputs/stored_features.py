"""Features that the user already holds, as a `.npy` file for each image."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from medic_jax.config.settings import FeatureSettings
from medic_jax.datasets.records import referenced_file
from medic_jax.errors import UserError
from medic_jax.io.files import looks_like_html
from medic_jax.vision.encoders import get_encoder

logger = logging.getLogger(__name__)


class StoredFeatures:
    """Reads `.npy` features in place of an extractor, and so needs no weights.

    Args:
        sample: A file whose shape all others must have. Without one, they must have the shape
            that the extractor in `settings` gives.
    """

    def __init__(self, settings: FeatureSettings, sample: Path | None = None) -> None:
        self._axis = settings.channel_axis
        self.feature_shape = get_encoder(settings.extractor, settings).feature_shape(
            settings.image_size
        )
        self.identity: dict[str, Any] = {"stored": True}
        if self._axis != "auto":
            self.identity["channel_axis"] = self._axis
        if sample and (shape := self._grid(sample).shape) != self.feature_shape:
            self.feature_shape = height, width, channels = shape
            message = "The .npy files are read as grids of %d by %d cells with %d channels."
            logger.info(message, height, width, channels)

    def read(self, path: Path) -> np.ndarray:
        """Returns one file's features [H, W, C] in float16."""
        grid = self._grid(path)
        if grid.shape != self.feature_shape:
            raise UserError(
                f"{path} holds a grid of shape {grid.shape}, and the others {self.feature_shape}, "
                "as height, width and channels. Give every image features of one shape."
            )
        if not np.abs(grid).max() <= np.finfo(np.float16).max:
            raise UserError(
                f"{path} holds values that are NaN or over float16's range. Replace it."
            )
        return grid.astype(np.float16)

    def load(self, reference: bytes) -> np.ndarray:
        return self.read(referenced_file(reference))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch

    def _grid(self, path: Path) -> np.ndarray:
        """Returns the file's array with its channels last. The authors' code stores them first."""
        array = _open(path)
        grid = array[0] if array.shape[:-3] == (1,) else array
        if grid.ndim != 3 or not grid.size or grid.dtype.kind != "f":
            raise UserError(
                f"{path} holds {array.dtype} of shape {array.shape}. Give a grid of floats, of "
                "shape (channels, height, width) or (height, width, channels)."
            )
        layouts = {"first": grid.transpose(1, 2, 0), "last": grid}
        if self._axis != "auto":
            return layouts[self._axis]
        fitting = [x for x in layouts.values() if x.shape == self.feature_shape]
        fitting += [x for x in layouts.values() if x.shape[2] > 2 * max(x.shape[:2])]
        if not fitting:
            raise UserError(
                f"{path} has the shape {array.shape}, which does not tell where its channels are. "
                "Set --config.features.channel_axis=first or last."
            )
        return fitting[0]


def _open(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        with path.open("rb") as file:
            if looks_like_html(file.read(512)):
                raise UserError(
                    f"{path} is a web page, not an array. Its download failed; fetch it again."
                ) from error
        raise UserError(f"{path} is not a whole .npy array ({error}). Replace it.") from error
