"""Reads a checkpoint in Transformers' format, from a folder or the Hugging Face Hub."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from medic_jax.errors import UserError
from medic_jax.io.files import fingerprint, read_json
from medic_jax.pretrained import hub
from medic_jax.pretrained.parameters import checked
from medic_jax.pretrained.tensors import TensorFiles

_HASHING_THREADS = 4


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose files are downloaded and read only when they are needed.

    Attributes:
        parse: Turns its `config.json` into a dataclass of sizes, or raises `ValueError`.
        remedy: Ends every error.
        aliases: The other name that a file may have for a tensor, as for tied weights.
    """

    source: str
    parse: Callable[[Any], Any]
    remedy: str
    aliases: Mapping[str, str]

    def file(self, name: str) -> Path:
        return hub.fetch(self.source, [name], self.remedy)

    @functools.cached_property
    def architecture(self) -> Any:
        try:
            return self.parse(read_json(self.file("config.json")))
        except ValueError as error:
            raise UserError(f"Cannot use {self.source}: {error}. {self.remedy}") from error

    def tensor(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        stored = next((x for x in (name, self.aliases.get(name, name)) if x in self._tensors), name)
        return checked(self._tensors, self.source, self.remedy)(stored, shape)

    def digest(self) -> str:
        """Hashes the architecture and every tensor, regardless of how they are sharded."""

        def hash_tensor(name: str) -> tuple[str, str]:
            contents = self._tensors.weight(name).reshape(-1).view(np.uint8)
            return name, hashlib.sha256(contents.data).hexdigest()

        names = list(self._tensors)
        with ThreadPoolExecutor(_HASHING_THREADS) as pool:
            tensors = dict(pool.map(hash_tensor, names))
        return fingerprint([dataclasses.asdict(self.architecture), tensors])

    @functools.cached_property
    def _tensors(self) -> TensorFiles:
        return TensorFiles.of_model(self.source, self.remedy)
