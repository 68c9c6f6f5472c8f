"""Captions photographs, several pairs at a time."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from medic_jax.captioning.interface import Options, Outcome, Pictures, ReadPair
from medic_jax.captioning.result import Result
from medic_jax.errors import UserError
from medic_jax.models import hardware
from medic_jax.text.taxonomy import PHOTO_TYPES

Model = Callable[[Pictures, Options], Result]

_AT_ONCE, _ON_ACCELERATOR = 2, 8


class PhotoCaptioner:
    """The `PairCaptioner` for a `PhotoModel`, which it builds when a pair first needs it."""

    def __init__(self, build: Callable[[], Model], name: str) -> None:
        self.names, self.types = (name,), PHOTO_TYPES
        self._build, self._lock = build, threading.Lock()
        self._model: Model | UserError | None = None

    def open(self) -> Model:
        """Returns the model. A failure is remembered, so that a batch tries only one download."""
        with self._lock:
            if self._model is None:
                try:
                    self._model = self._build()
                except UserError as error:
                    self._model = error
        if isinstance(self._model, UserError):
            raise UserError(f"The model {self.names[0]} cannot be loaded. {self._model}")
        return self._model

    def load(self, read: ReadPair) -> ReadPair:
        """Reads nothing yet, so that a batch holds no more full-size images than it works on."""
        return read

    def __call__(self, pairs: Sequence[ReadPair], options: Options) -> Iterator[Outcome]:
        # Aligning one pair leaves the device idle, so the networks run on another meanwhile.
        with ThreadPoolExecutor(_AT_ONCE if hardware.is_cpu() else _ON_ACCELERATOR) as pool:
            yield from pool.map(self._caption, pairs, [options] * len(pairs))

    def _caption(self, read: ReadPair, options: Options) -> Outcome:
        try:
            result = self.open()(read(), options)
        except UserError as error:
            return error
        return dataclasses.replace(result, model=self.names[0])
