"""A BLIP-2 as Transformers saves it, in a folder or on the Hugging Face Hub."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from medic_jax.errors import UserError
from medic_jax.files import fingerprint, read_json
from medic_jax.models.backbones.blip2.architecture import Architecture
from medic_jax.models.backbones.blip2.tokenizer import BytePairTokenizer
from medic_jax.vision import hub

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOAT_TYPES = ("F32", "F16", "BF16")
_HASHING_THREADS = 4
# The two are one matrix, which a file may hold under either name.
_TIED = {"language_model.model.decoder.embed_tokens.weight": "language_model.lm_head.weight"}
_REMEDY = (
    "Give a BLIP-2 with OPT, such as Salesforce/blip2-opt-2.7b or a folder with its config.json, "
    "tokenizer.json and safetensors files: with --config.model.blip2.checkpoint to train, and "
    "with --weights to use a run."
)


class Checkpoint:
    """Reads, and from the Hub downloads, each file only once it is needed."""

    def __init__(self, source: str) -> None:
        self.source = source
        folder = os.path.expanduser(source)  # noqa: PTH111 (Path's raises for an unknown user)
        self._folder = Path(folder) if os.path.isdir(folder) else None  # noqa: PTH112
        if not self._folder and not hub.is_name(source):
            raise UserError(f"The BLIP-2 checkpoint {source!r} is not a folder. {_REMEDY}")

    @functools.cached_property
    def architecture(self) -> Architecture:
        try:
            return Architecture.from_config(read_json(self._file("config.json")))
        except ValueError as error:
            raise UserError(f"Cannot use {self.source}: {error}. {_REMEDY}") from error

    def tokenizer(self) -> BytePairTokenizer:
        """It also carries the weights' digest, and so a run records both."""
        architecture, path = self.architecture, self._file("tokenizer.json")
        tokenizer = BytePairTokenizer.read(path, architecture.start, architecture.words)
        return dataclasses.replace(tokenizer, model_digest=self._digest())

    def tensor(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        stored = name if name in self._shards else _TIED.get(name, name)
        if stored not in self._shards:
            raise UserError(f"{self.source} has no tensor {name}. {_REMEDY}")
        tensor = self._read(stored)
        if tensor.shape != shape:
            raise UserError(
                f"In {self.source}, {stored} has the shape {tensor.shape}, and config.json "
                f"implies {shape}. Fetch the checkpoint again, with all files from one revision."
            )
        return tensor

    def _digest(self) -> str:
        """Of the sizes and of every tensor, however they are split into files."""

        def of_tensor(name: str) -> tuple[str, str]:
            contents = self._read(name).reshape(-1).view(np.uint8)
            return name, hashlib.sha256(contents.data).hexdigest()

        names = list(self._shards)
        with ThreadPoolExecutor(_HASHING_THREADS) as pool:
            tensors = dict(pool.map(of_tensor, names))
        return fingerprint([dataclasses.asdict(self.architecture), tensors])

    def _read(self, name: str) -> np.ndarray:
        # A file that stayed open would keep all that was read from it mapped in memory.
        with _opened(self._shards[name]) as file:
            if (kind := file.get_slice(name).get_dtype()) not in _FLOAT_TYPES:
                raise UserError(
                    f"In {self.source}, {name} has the type {kind}. Give a checkpoint that is not "
                    "quantised: float32, float16 or bfloat16."
                )
            return file.get_tensor(name)

    @functools.cached_property
    def _shards(self) -> dict[str, Path]:
        """The file that holds each tensor."""
        paths = [self._file(_WHOLE, _INDEX)]
        if paths[0].name == _INDEX:
            paths = [self._file(name) for name in _shard_names(paths[0])]
        shards: dict[str, Path] = {}
        for path in paths:
            with _opened(path) as file:
                shards |= dict.fromkeys(file.keys(), path)
        return shards

    def _file(self, *names: str) -> Path:
        """The first of `names` that the checkpoint has."""
        if self._folder is None:
            return hub.fetch(self.source, names, _REMEDY)
        for name in names:
            if (self._folder / name).is_file():
                return self._folder / name
        raise UserError(f"The folder {self.source} has no {' or '.join(names)}. {_REMEDY}")


def _shard_names(index: Path) -> list[str]:
    try:
        return sorted({Path(name).name for name in read_json(index)["weight_map"].values()})
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{index} does not list the weights' files. Fetch it again.") from error


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). If it is cut short or an LFS pointer, fetch it again."
        ) from error
