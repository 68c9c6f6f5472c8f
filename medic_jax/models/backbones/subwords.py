"""A pretrained language model's byte-pair tokeniser, as a `Tokenizer` of captions."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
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
    """A tokeniser that pads with its end token. It keeps case and punctuation.

    Attributes:
        digest: The hash of the tokenisation rules.
        added: The id of each special token.
        model_digest: The hash of the checkpoint's weights.
        lead: Is put before every caption.
        prompt: The ids that the language model reads before the start id.
    """

    specials: Specials
    size: int
    digest: str
    engine: Any = dataclasses.field(compare=False, repr=False)
    added: Mapping[str, int] = dataclasses.field(compare=False, repr=False)
    model_digest: str = ""
    lead: str = ""
    prompt: tuple[int, ...] = ()

    @classmethod
    def read(cls, path: Path, words: int, end: int | str) -> "BytePairTokenizer":
        """Reads a `tokenizer.json`, for a model whose embedding table has `words` rows.

        `end` is the end token, or its id.
        """
        stored = read_json(path)
        try:
            plain = stored | _PLAIN
            engine = build_tokenizer(plain)
            ids = set(stored["model"]["vocab"].values())
            added = {token["content"]: token["id"] for token in stored["added_tokens"]}
            (_,) = engine.encode("\n").ids
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is not a byte-pair tokeniser ({error}). Use the checkpoint's own."
            ) from error
        special, stop = set(added.values()), added.get(end, end)
        if max(ids) >= words or stop not in special:
            raise UserError(
                f"{path} does not fit its model, which has {words:,} ids and ends a text with "
                f"the token {end}. Use the checkpoint's own."
            )
        banned = tuple(sorted(set(range(words)) - (ids - special) - {stop}))
        specials = Specials(stop, stop, (stop,), banned)
        return cls(specials, len(ids), fingerprint(plain), engine, added)

    def ids(self, text: str) -> list[int]:
        """Returns the ids of `text` as it is, with no start or end."""
        return list(self.engine.encode(text.encode(errors="replace").decode()).ids)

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
        return self.ids(self.lead + " ".join(caption.split()))
