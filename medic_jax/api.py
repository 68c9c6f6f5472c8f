"""The Python API for captioning image pairs."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from medic_jax.captioning.fallback import FallbackCaptioner
from medic_jax.captioning.familiarity import Familiar
from medic_jax.captioning.interface import Options, PairCaptioner, ReadPair
from medic_jax.captioning.photographs import PhotoCaptioner
from medic_jax.captioning.result import Result
from medic_jax.captioning.trained import TrainedCaptioner
from medic_jax.config.settings import MAX_BEAM_SIZE, Settings
from medic_jax.errors import UserError
from medic_jax.io.files import user_path
from medic_jax.io.images import ImageSource, is_loaded
from medic_jax.io.scaling import Scaling, ValueRange
from medic_jax.models.spec import ModelSpec
from medic_jax.photos.model import PhotoModel
from medic_jax.photos.vocabulary import read_nouns
from medic_jax.runtime.allocator import gpu_memory_on_demand, return_compiler_memory
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.locating import BUNDLED_PHOTOS, PHOTOS, SHAPES, built_in_name, locate_model
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.trained_model import MovedFiles, TrainedLocator, TrainedModel
from medic_jax.text.taxonomy import Taxonomy

Pair = tuple[ImageSource, ImageSource]

MAX_BATCH_SIZE = 1024
UNFAMILIAR = (
    "These images are unlike those that the model was trained on. Do not trust the caption."
)


class Captioner:
    """Describes what changed between two images. It is safe to share between threads.

    >>> captioner = Captioner.load()
    >>> captioner("before.png", "after.png").caption

    Attributes:
        settings, spec: Those of the model that was named, or by default those of `shapes`.
        scaling: The bands and range in which images are read.
        photos_name: The `model` of the results from the model for photographs, if it is in use.
    """

    def __init__(
        self,
        captioner: PairCaptioner[Any],
        settings: Settings,
        spec: ModelSpec,
        scaling: Scaling,
        photos_name: str | None = None,
    ) -> None:
        """Use `load` instead."""
        self._captioner, self.photos_name = captioner, photos_name
        self.settings, self.spec, self.scaling = settings, spec, scaling

    @classmethod
    @gpu_memory_on_demand()
    def load(
        cls,
        model: str | os.PathLike[str] | None = None,
        *,
        weights: str = "",
        objects: str | os.PathLike[str] | None = None,
        bands: Sequence[int] | None = None,
        value_range: ValueRange | None = None,
    ) -> "Captioner":
        """Opens a model. The first use of a pretrained network downloads it.

        Args:
            model: `photos`, `shapes`, a run, an exported folder, or the Hugging Face name of one.
                By default, `shapes` captions CLEVR-like pairs and `photos` captions all others.
            weights: The extractor's weights, if the model names a file that has since moved.
            objects: A text file of the nouns that `photos` may use, replacing its built-in list.
            bands: The bands of a TIFF or an array to read as red, green and blue, or one to read
                as grey, counted from 1. By default, those that the model was trained on.
            value_range: The values of black and white in images of over 8 bits, or "auto" for
                each pair's own percentiles. By default, the model's range if it has one.
        """
        nouns = None if objects is None else read_nouns(user_path(objects))
        return_compiler_memory()
        folder, moved = locate_model(model), MovedFiles(weights=weights)
        settings = moved.apply(folder.read_settings())
        spec = folder.read_spec(settings.model)
        scaling = Scaling.from_json(spec.scaling).override(
            () if bands is None else bands, () if value_range is None else value_range
        )
        if model is None:
            photos = _open_photos(ExportFolder(BUNDLED_PHOTOS), MovedFiles(), nouns, PHOTOS)
            both = FallbackCaptioner(_open_trained(folder, moved, SHAPES), photos)
            return cls(both, settings, spec, scaling, PHOTOS)
        name = os.fspath(model)
        if name == PHOTOS and not built_in_name(model):
            name = f"./{name}"  # A run folder of that name is not the built-in model.
        if settings.model.locates:
            photos = _open_photos(folder, moved, nouns, name)
            photos.open()  # Report missing weights now, and not once for each pair.
            return cls(photos, settings, spec, scaling, name)
        if nouns:
            raise UserError(f"Only the model photos takes a list of objects, and {model} does not.")
        return cls(_open_trained(folder, moved, name), settings, spec, scaling)

    @property
    def models(self) -> tuple[str, ...]:
        """The names that a result's `model` may have."""
        return self._captioner.names

    @property
    def taxonomy(self) -> Taxonomy:
        return self.spec.taxonomy

    @property
    def types(self) -> tuple[str, ...]:
        """Every type that a result may have: those in `taxonomy`, then any others."""
        return tuple(dict.fromkeys((*self.taxonomy.names, *self._captioner.types)))

    def read_pair(
        self,
        before: ImageSource,
        after: ImageSource,
        *,
        names: Sequence[str | None] = (),
        reductions: Sequence[int] = (),
    ) -> tuple[Image.Image, Image.Image]:
        """Loads a pair in the bands and range that the model sees.

        Args:
            names: The two images' names in messages.
            reductions: Two whole numbers that divide the images' sides, to save memory.
        """
        old, new = self.scaling.load(before, after, names=names, reductions=reductions)
        return old, new

    def __call__(
        self,
        before: ImageSource,
        after: ImageSource,
        *,
        beam_size: int | None = None,
        heat_maps: bool = False,
    ) -> Result:
        """Captions two paths, PIL images or arrays. `beam_size` defaults to the model's setting."""
        pairs = [(before, after)]
        return next(self.batch(pairs, batch_size=1, beam_size=beam_size, heat_maps=heat_maps))

    def save_word_maps(
        self,
        path: str | os.PathLike[str],
        before: ImageSource,
        after: ImageSource,
        *,
        beam_size: int | None = None,
    ) -> Result:
        """Captions a pair, and draws the attention at each word into a `.pdf` or `.svg` file."""
        from medic_jax.report.pair_figure import write_word_maps  # It loads the whole report.

        result = self(before, after, beam_size=beam_size, heat_maps=True)
        images = self.read_pair(before, after)
        write_word_maps(user_path(path), *images, result, align=self.settings.features.align)
        return result

    def batch(
        self,
        pairs: Iterable[Pair],
        *,
        batch_size: int = 16,
        beam_size: int | None = None,
        heat_maps: bool = False,
    ) -> Iterator[Result]:
        """Captions any number of pairs in order, keeping only one batch in memory at a time.

        Raises:
            UserError: If a pair cannot be captioned, after yielding the results of earlier pairs.
        """
        for outcome in self.attempt(
            pairs, batch_size=batch_size, beam_size=beam_size, heat_maps=heat_maps
        ):
            if isinstance(outcome, UserError):
                raise outcome
            yield outcome

    def attempt(
        self,
        pairs: Iterable[Pair],
        *,
        batch_size: int = 16,
        beam_size: int | None = None,
        heat_maps: bool = False,
    ) -> Iterator[Result | UserError]:
        """Like `batch`, but yields the error for a pair that cannot be captioned and continues."""
        beam_size = self.settings.eval.beam_size if beam_size is None else beam_size
        _check_count("beam_size", beam_size, MAX_BEAM_SIZE)
        _check_count("batch_size", batch_size, MAX_BATCH_SIZE)
        remaining, options = iter(pairs), Options(batch_size, beam_size, heat_maps)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            while started := [
                self._submit(x, pool, batch_size) for x in itertools.islice(remaining, batch_size)
            ]:
                loaded = [x.result() if isinstance(x, Future) else x for x in started]
                readable = [pair for pair in loaded if not isinstance(pair, UserError)]
                results = self._captioner(readable, options)
                yield from (x if isinstance(x, UserError) else next(results) for x in loaded)

    def _submit(self, pair: Pair, pool: ThreadPoolExecutor, batch_size: int) -> Any:
        """Returns a pair as the model loads it, or its `UserError`, or a future of either."""
        if isinstance(pair, str | bytes) or not hasattr(pair, "__len__") or len(pair) != 2:
            return UserError(f"A pair is two images, (before, after), not {pair!r:.80}.")
        if all(isinstance(image, str | bytes | os.PathLike) for image in pair):
            return pool.submit(self._load, functools.partial(self.read_pair, *pair))
        # The caller may reuse images in memory, so they are copied at once. A batch of one is
        # finished before the caller runs again, so it needs no copy.
        is_read = batch_size == 1 and all(map(is_loaded, pair))
        try:
            images: Any = pair if is_read else self.read_pair(*pair)
        except UserError as error:
            return error
        return self._load(lambda: images)

    def _load(self, read: ReadPair) -> Any:
        try:
            return self._captioner.load(read)
        except UserError as error:
            return error


def _open_photos(
    folder: ModelFolder, moved: MovedFiles, nouns: Sequence[str] | None, name: str
) -> PhotoCaptioner:
    return PhotoCaptioner(lambda: PhotoModel(TrainedLocator.read(folder, moved), nouns), name)


def _open_trained(folder: ModelFolder, moved: MovedFiles, name: str) -> TrainedCaptioner:
    trained = TrainedModel.read(folder, moved)
    familiar = Familiar.read(folder.familiar, trained.spec.feature_shape[-1])
    return TrainedCaptioner(trained, familiar, name)


def _check_count(name: str, value: int, limit: int) -> None:
    if not (isinstance(value, int | np.integer) and 1 <= value <= limit):
        raise UserError(f"{name} must be a whole number from 1 to {limit}, not {value!r}.")
