"""Reads a BLIP-2 checkpoint in Transformers' format, from a folder or the Hugging Face Hub."""

import dataclasses
import functools
import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from medic_jax.errors import UserError
from medic_jax.io.files import fingerprint, read_json
from medic_jax.models.backbones.blip2.architecture import Architecture
from medic_jax.models.backbones.blip2.tokenizer import BytePairTokenizer
from medic_jax.pretrained import hub
from medic_jax.pretrained.parameters import checked
from medic_jax.pretrained.tensors import TensorFiles

_HASHING_THREADS = 4
# These weights are tied, and a file may hold them under either name.
_TIED = {"language_model.model.decoder.embed_tokens.weight": "language_model.lm_head.weight"}
_REMEDY = (
    "Give a BLIP-2 with OPT, such as Salesforce/blip2-opt-2.7b or a folder with its config.json, "
    "tokenizer.json and safetensors files: with --config.model.blip2.checkpoint to train, and "
    "with --weights to use a run."
)


class Checkpoint:
    """A checkpoint whose files are downloaded and read only when they are needed."""

    def __init__(self, source: str) -> None:
        self.source = source

    @functools.cached_property
    def architecture(self) -> Architecture:
        try:
            config = read_json(hub.fetch(self.source, ["config.json"], _REMEDY))
            return Architecture.from_config(config)
        except ValueError as error:
            raise UserError(f"Cannot use {self.source}: {error}. {_REMEDY}") from error

    def tokenizer(self) -> BytePairTokenizer:
        """Reads the tokeniser, with the weights' hash attached so that a run records both."""
        architecture, path = self.architecture, hub.fetch(self.source, ["tokenizer.json"], _REMEDY)
        tokenizer = BytePairTokenizer.read(path, architecture.start, architecture.words)
        return dataclasses.replace(tokenizer, model_digest=self._digest())

    def tensor(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        stored = next((x for x in (name, _TIED.get(name, name)) if x in self._tensors), name)
        return checked(self._tensors, self.source, _REMEDY)(stored, shape)

    def _digest(self) -> str:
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
        return TensorFiles.of_model(self.source, _REMEDY)
