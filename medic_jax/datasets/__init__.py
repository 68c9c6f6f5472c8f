"""Datasets of image pairs. After this import, TFDS finds each one by its `data.name`.

Captioning imports this package too, so TFDS and the builders are loaded only when they are used.
"""

import importlib
from typing import Any

import wrapt


class _Provider:
    """Answers TFDS's look-ups from `registry.BUILDERS`."""

    def has_dataset(self, name: str) -> bool:
        return self.get_builder_cls(name) is not None

    def get_builder_cls(self, name: str) -> Any:
        return importlib.import_module(f"{__name__}.registry").BUILDERS.get(name)


def _register(tfds: Any) -> None:
    tfds.core.registered.add_dataset_builder_provider(_Provider(), index=0)


wrapt.register_post_import_hook(_register, "tensorflow_datasets")
