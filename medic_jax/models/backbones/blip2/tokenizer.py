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

# With these parts cleared, a tokeniser adds no special tokens, and reads "</s>" as plain text.
_PLAIN: dict[str, Any] = {
    "added_tokens": [],
    "post_processor": None,
    "padding": None,
    "truncation": None,
}


@dataclasses.dataclass(frozen=True)
class BytePairTokenizer:
    """A tokeniser with one id for start, end and padding. It keeps case and punctuation.

    Attributes:
        digest: The hash of the tokenisation rules.
        model_digest: The hash of the checkpoint's weights.
    """

    specials: Specials
    size: int
    digest: str
    engine: Any = dataclasses.field(compare=False, repr=False)
    model_digest: str = ""

    @classmethod
    def read(cls, path: Path, start: int, words: int) -> "BytePairTokenizer":
        """Reads a `tokenizer.json`, for a model whose embedding table has `words` rows."""
        stored = read_json(path)
        try:
            plain = stored | _PLAIN
            engine = build_tokenizer(plain)
            ids = set(stored["model"]["vocab"].values())
            special = {token["id"] for token in stored["added_tokens"]}
            (newline,) = engine.encode("\n").ids
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is not a byte-pair tokeniser ({error}). Use the checkpoint's own."
            ) from error
        if max(ids) >= words or start not in special:
            raise UserError(
                f"{path} does not fit its model, which has {words:,} ids and starts a text with "
                f"id {start}. Use the checkpoint's own."
            )
        # The pretrained model ends a caption with a newline, and the fine-tuned one with `start`.
        stops = (start, newline)
        banned = tuple(sorted(set(range(words)) - (ids - special) - set(stops)))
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
        """Returns the text between the start token and the first stop token."""
        written = itertools.takewhile(lambda n: n not in self.specials.stops, map(int, ids[1:]))
        return " ".join(self.engine.decode(list(written)).split())

    def _ids(self, caption: str) -> list[int]:
        one_line = " ".join(caption.encode(errors="replace").decode().split())
        return list(self.engine.encode(one_line).ids)
