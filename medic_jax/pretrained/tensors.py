"""Reads safetensors files, with clear errors for unusable ones."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It teaches NumPy the name bfloat16, which safetensors asks for.)
import numpy as np
import safetensors

from medic_jax.errors import UserError
from medic_jax.io.files import looks_like_html, read_json
from medic_jax.pretrained import hub

_INDEX = "model.safetensors.index.json"
_PYTORCH_SIGNATURES = (b"PK\x03\x04", b"\x80\x02\x8a")  # Its zip format, and the older pickle.
_FLOATS = ("F64", "F32", "F16", "BF16")
_INTEGERS = ("BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64")


class TensorFiles(Mapping[str, np.ndarray]):
    """The tensors of one file, or of a model's shards, read lazily.

    Attributes:
        shapes: Every tensor's shape, from the headers alone.
    """

    def __init__(self, *paths: Path) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._entries: dict[str, tuple[Path, str]] = {}
        for path in paths:
            with _opened(path) as file:
                for name in file.keys():  # noqa: SIM118 (The file is not a dict.)
                    header = file.get_slice(name)
                    self.shapes[name] = tuple(header.get_shape())
                    self._entries[name] = path, header.get_dtype()
                    self._require_dtype(name, _FLOATS + _INTEGERS)

    @classmethod
    def of_model(cls, source: str, remedy: str) -> "TensorFiles":
        """Opens a Transformers model's weights, sharded or not, in a folder or on the Hub."""
        path = hub.fetch(source, [hub.WEIGHTS, _INDEX], remedy)
        if path.name != _INDEX:
            return cls(path)
        try:
            shards = sorted({Path(name).name for name in read_json(path)["weight_map"].values()})
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"{path} does not list the weights' files. Fetch it again.") from error
        return cls(*(hub.fetch(source, [name], remedy) for name in shards))

    def weight(self, name: str) -> np.ndarray:
        """Reads a tensor, and rejects it unless it is floating point."""
        self._require_dtype(name, _FLOATS)
        return self[name]

    def __getitem__(self, name: str) -> np.ndarray:
        # Reopen the file each time: an open file keeps everything read from it mapped in memory.
        with _opened(self._entries[name][0]) as file:
            return file.get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def _require_dtype(self, name: str, kinds: tuple[str, ...]) -> None:
        path, kind = self._entries[name]
        if kind not in kinds:
            raise UserError(
                f"{path} is quantised: {name} has the type {kind}. Give weights that are not "
                "quantised: float32, float16 or bfloat16."
            )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} {_why_unreadable(path)}") from error


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(_PYTORCH_SIGNATURES):
        return (
            "is a PyTorch checkpoint, and only safetensors files are read. Convert it with "
            "safetensors.torch.save_file(torch.load(FILE), 'model.safetensors')."
        )
    if looks_like_html(head):
        return "is a web page, not weights. Its download failed; fetch it again."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not weights. Run `git lfs pull`."
    return "is cut short or damaged, or is not a safetensors file. Copy or download it again."
