"""The nouns that objects are named with, and SigLIP's embedding of each."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.photos.networks import open_siglip
from medic_jax.photos.sentences import with_article
from medic_jax.pretrained import hub, siglip
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.pretrained.tokenizer import build_tokenizer
from medic_jax.runtime.progress import progress_bar

FORMAT_VERSION = 1
NOUNS = Path(__file__).with_name("nouns.txt")
EMBEDDINGS = NOUNS.with_suffix(".safetensors")
_MAX_NOUNS, _MAX_LENGTH = 5_000, 60

_REMEDY = (
    "--objects needs SigLIP's text encoder. Connect to the Hub once, or copy the Hugging Face "
    "cache from a machine that has used --objects."
)
_BATCH_SIZE = 8
_HEADING = re.compile(r"(objects?|nouns?|names?|labels?|class(es)?):?")


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    nouns: tuple[str, ...]
    embeddings: np.ndarray  # Unit vectors [nouns, C].

    def logits(self, embedding: np.ndarray) -> np.ndarray:
        return np.einsum("nc,c->n", self.embeddings, embedding)  # BLAS's threads would spin on.

    @classmethod
    def built_in(cls) -> "Vocabulary":
        return cls._read([*built_in_headings()], EMBEDDINGS)

    @classmethod
    def of(cls, nouns: Sequence[str]) -> "Vocabulary":
        """Embeds `nouns`, or reads their embeddings from the cache."""
        key = files.fingerprint([FORMAT_VERSION, hub.PINNED[siglip.NAME], _prompts(nouns)])
        if not (path := files.cache_dir() / "nouns" / f"{key}.safetensors").is_file():
            write_embeddings(nouns, path)
        return cls._read(nouns, path)

    @classmethod
    def _read(cls, nouns: Sequence[str], path: Path) -> "Vocabulary":
        embeddings = TensorFiles(path).weight(_key(nouns)).astype(np.float32)
        return cls(tuple(nouns), embeddings)


def read_nouns(path: Path) -> tuple[str, ...]:
    """Reads nouns separated by newlines, commas, semicolons or tabs. Skips `#` comment lines."""
    nouns = _split(re.sub(r"(?m)^\s*#.*", "", files.read_text(path)))
    if nouns and _HEADING.fullmatch(nouns[0]):
        del nouns[0]
    if not 1 <= len(nouns) <= _MAX_NOUNS:
        raise UserError(f"{path} has {len(nouns):,} nouns. List 1 to {_MAX_NOUNS:,}, one per line.")
    for noun in nouns:
        if len(noun) > _MAX_LENGTH or not noun.isprintable():
            raise UserError(
                f"{path} has {noun[:_MAX_LENGTH]!r}, which is not a name of up to {_MAX_LENGTH} "
                "characters. Give a text file with one noun on each line."
            )
    return tuple(nouns)


def built_in_headings() -> dict[str, str]:
    """The heading that each built-in noun stands under."""
    sections = re.findall(r"(?m)^# (.*)\n([^#]*)", NOUNS.read_text("utf-8"))
    return {noun: heading for heading, text in sections for noun in _split(text)}


def _split(text: str) -> list[str]:
    cells = (" ".join(cell.strip().strip('"').split()) for cell in re.split(r"[\r\n,;\t]", text))
    return list(dict.fromkeys(re.sub(r"^(an?|the) ", "", cell.lower()) for cell in cells if cell))


def write_embeddings(nouns: Sequence[str], path: Path) -> None:
    rules = files.read_json(hub.fetch(siglip.NAME, ["tokenizer.json"], _REMEDY))
    tokens = siglip.tokenize(build_tokenizer(rules), _prompts(nouns))
    tokens = np.pad(tokens, ((0, -len(tokens) % _BATCH_SIZE), (0, 0)))
    weights, parts = siglip.TEXTS.load(open_siglip("text_model", _REMEDY)), []
    with progress_bar("Embedding the nouns", len(tokens), "noun") as bar:
        for batch in tokens.reshape(-1, _BATCH_SIZE, siglip.TEXT_LENGTH):
            parts.append(np.asarray(_embed(weights, batch), np.float16))
            bar.update(_BATCH_SIZE)
    embeddings = {_key(nouns): np.concatenate(parts)[: len(nouns)]}
    files.write_bytes(path, safetensors.numpy.save(embeddings))


def _prompts(nouns: Sequence[str]) -> list[str]:
    return [f"a photo of {with_article(noun)}" for noun in nouns]


def _key(nouns: Sequence[str]) -> str:
    """The stored tensor's name. It depends on the nouns, so stale embeddings cannot be read."""
    return f"version {FORMAT_VERSION}, {files.fingerprint(_prompts(nouns))}"


@jax.jit
@jax.default_matmul_precision("highest")
def _embed(weights: Any, tokens: jax.Array) -> Any:
    return siglip.TEXTS.apply({"frozen": weights}, tokens)
