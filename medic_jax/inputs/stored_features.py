"""Features that the user already holds, as the `.npy` files of the DIRL and MEDIC releases."""

from pathlib import Path
from typing import Any

import numpy as np

from medic_jax.config.settings import FeatureSettings
from medic_jax.datasets.records import referenced_file
from medic_jax.errors import UserError
from medic_jax.files import looks_like_html
from medic_jax.vision import resnet


class StoredFeatures:
    """Stands in for the extractor that `settings` name, and needs none of its weights."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        height, width = (-(-pixels // resnet.STRIDE) for pixels in settings.image_size)
        self.feature_shape = (height, width, resnet.ARCHITECTURES[settings.extractor].channels)
        self.identity: dict[str, Any] = {"stored": True}

    def read(self, path: Path) -> np.ndarray:
        """One file's features [H, W, C] in float16. The releases store them as [C, H, W]."""
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError) as error:
            with path.open("rb") as file:
                if looks_like_html(file.read(512)):
                    raise UserError(
                        f"{path} is a web page, not an array. Its download failed; fetch it again."
                    ) from error
            raise UserError(f"{path} is not a whole .npy array ({error}). Replace it.") from error
        height, width, channels = self.feature_shape
        shape = array.shape[1:] if array.shape[:-3] == (1,) else array.shape
        if shape not in ((channels, height, width), self.feature_shape) or array.dtype.kind != "f":
            hint = " 2048 channels are ResNet's fourth stage; the model needs its third."
            raise UserError(
                f"{path} holds {array.dtype} of shape {array.shape}, but the third stage of "
                f"{self._settings.extractor} on images of {self._settings.image_size} gives floats "
                f"of shape {(channels, height, width)}.{hint if 2048 in shape else ''} Set "
                "features.extractor and features.image_size to what made the files, or use images."
            )
        grid = array.reshape(shape)
        if shape == (channels, height, width):
            grid = grid.transpose(1, 2, 0)
        if not np.abs(grid).max() <= np.finfo(np.float16).max:
            raise UserError(
                f"{path} holds values that are NaN or over float16's range. Replace it."
            )
        return grid.astype(np.float16)

    def load(self, reference: bytes) -> np.ndarray:
        return self.read(referenced_file(reference))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch
