"""OPT's byte-pair tokeniser, as BLIP2IDC uses it."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medic_jax.errors import UserError
from medic_jax.io.files import fingerprint, read_json
from medic_jax.pretrained.tokenizer import build_tokenizer
from medic_jax.text.vocabulary import Specials

# Without these parts, a tokeniser adds no ids of its own, and reads "</s>" as plain text.
_PLAIN: dict[str, Any] = {
    "added_tokens": [],
    "post_processor": None,
    "padding": None,
    "truncation": None,
}


@dataclasses.dataclass(frozen=True)
class BytePairTokenizer:
    """One id starts a caption, ends it and pads it. Case and punctuation are kept.

    Attributes:
        digest: Of the rules that turn text into ids.
        model_digest: Of the weights that it came with.
    """

    specials: Specials
    size: int
    digest: str
    engine: Any = dataclasses.field(compare=False, repr=False)
    model_digest: str = ""

    @classmethod
    def read(cls, path: Path, start: int, words: int) -> "BytePairTokenizer":
        """From a `tokenizer.json`, for a model whose embedding table has `words` rows."""
        stored = read_json(path)
        try:
            plain = stored | _PLAIN
            engine = build_tokenizer(plain)
            ids = set(stored["model"]["vocab"].values())
            marks = {token["id"] for token in stored["added_tokens"]}
            (newline,) = engine.encode("\n").ids
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is not a byte-pair tokeniser ({error}). Use the checkpoint's own."
            ) from error
        if max(ids) >= words or start not in marks:
            raise UserError(
                f"{path} does not fit its model, which has {words:,} ids and starts a text with "
                f"id {start}. Use the checkpoint's own."
            )
        # The pretrained model ends a caption with a newline, and the tuned one with `start`.
        stops = (start, newline)
        banned = tuple(sorted(set(range(words)) - (ids - marks) - set(stops)))
        return cls(Specials(start, start, stops, banned), len(ids), fingerprint(plain), engine)

    def to_json(self) -> dict[str, Any]:
        return {"tokenizer": self.digest, "weights": self.model_digest}

    def __len__(self) -> int:
        return self.size

    def length(self, caption: str) -> int:
        return len(self._ids(caption)) + 2

    def encode(self, caption: str, length: int) -> np.ndarray:
        ids, end = self._ids(caption)[: length - 2], self.specials.pad
        return np.array([self.specials.start, *ids, *[end] * (length - 1 - len(ids))], np.int32)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The caption between the start id and the first stop."""
        written = itertools.takewhile(lambda n: n not in self.specials.stops, map(int, ids[1:]))
        return " ".join(self.engine.decode(list(written)).split())

    def _ids(self, caption: str) -> list[int]:
        one_line = " ".join(caption.encode(errors="replace").decode().split())
        return list(self.engine.encode(one_line).ids)
