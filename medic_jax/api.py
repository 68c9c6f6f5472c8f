"""The Python API for captioning image pairs."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import numpy as np
from PIL import Image

from medic_jax.captioning.batching import caption_pairs
from medic_jax.captioning.drawing import veil
from medic_jax.captioning.fallback import FallbackCaptioner
from medic_jax.captioning.familiarity import Familiar
from medic_jax.captioning.interface import Options, PairCaptioner, Sensitivity
from medic_jax.captioning.pair import ImagePair
from medic_jax.captioning.photographs import PhotoCaptioner
from medic_jax.captioning.result import Result
from medic_jax.captioning.trained import TrainedCaptioner
from medic_jax.config.settings import MAX_BEAM_SIZE, Settings
from medic_jax.errors import UserError, unknown_choice
from medic_jax.io.files import user_path
from medic_jax.io.ignored import Area, Ignore, parse_ignore
from medic_jax.io.scaling import Scaling, ValueRange
from medic_jax.io.sources import ImageSource, Named, named
from medic_jax.models.spec import ModelSpec
from medic_jax.photos.corrections.storing import read_memory
from medic_jax.photos.model import PhotoModel
from medic_jax.photos.vocabulary import read_nouns
from medic_jax.plugins.loading import Name
from medic_jax.plugins.loading import load as load_plugins
from medic_jax.runtime.allocator import gpu_memory_on_demand, return_compiler_memory
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.locating import BUNDLED_PHOTOS, PHOTOS, SHAPES, built_in_name, locate_model
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.trained_model import MovedFiles, TrainedLocator, TrainedModel
from medic_jax.text.taxonomy import Taxonomy
from medic_jax.vision.encoders import get_encoder

Source = ImageSource | Named
Pair = tuple[Source, Source] | tuple[Source, Source, Ignore]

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
        plugins: Name | Iterable[Name] = (),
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
            plugins: Modules or `.py` files to import, for a model that was trained with them.
        """
        nouns = None if objects is None else read_nouns(user_path(objects))
        return_compiler_memory()
        folder, moved = locate_model(model), MovedFiles(weights=weights)
        load_plugins(plugins)
        folder.plugins.require()
        settings = moved.apply(folder.read_settings())
        spec = folder.read_spec(settings.model)
        scaling = Scaling.from_json(spec.scaling).override(
            () if bands is None else bands, () if value_range is None else value_range
        )
        if model is None or settings.model.locates:
            scaling = dataclasses.replace(scaling, legacy=False, true_colors=True)
        if model is None:
            photos = _open_photos(ExportFolder(BUNDLED_PHOTOS), MovedFiles(), nouns, PHOTOS)
            shapes = _open_trained(folder, moved, SHAPES)
            if weights:
                shapes.open()
            else:  # The first call downloads all that a later one may need.
                encoder = get_encoder(settings.features.extractor)
                encoder.locate(encoder.default_weights)
            return cls(FallbackCaptioner(shapes, photos), settings, spec, scaling, PHOTOS)
        name = os.fspath(model)
        if name == PHOTOS and not built_in_name(model):
            name = f"./{name}"  # A run folder of that name is not the built-in model.
        if settings.model.locates:
            photos = _open_photos(folder, moved, nouns, name)
            photos.open()  # Report missing weights now, and not once for each pair.
            return cls(photos, settings, spec, scaling, name)
        if nouns:
            raise UserError(f"Only the model photos takes a list of objects, and {model} does not.")
        trained = _open_trained(folder, moved, name)
        trained.open()
        return cls(trained, settings, spec, scaling)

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
        before: Source,
        after: Source,
        *,
        pages: Sequence[int | None] = (1, 1),
        ignore: Ignore = None,
    ) -> tuple[Image.Image, Image.Image]:
        """Loads a pair as the model sees it, with the ignored area greyed out.

        Args:
            pages: The page of each file, as in `Result.pages`. None gives a blank one.
        """
        pair = self._pair((before, after), parse_ignore(ignore) if all(pages) else ())
        files = pair.open()
        shown = [file[number] for file, number in zip(files, pages, strict=True) if number]
        for file in files:
            file.rewind()
        pictures = pair.of(shown[0], shown[-1]).pictures()
        old, new = (
            veil(image, pictures.ignored) if number else Image.new("RGB", image.size, "lightgrey")
            for image, number in zip(pictures[:2], pages, strict=True)
        )
        return old, new

    def __call__(
        self,
        before: Source,
        after: Source,
        *,
        beam_size: int | None = None,
        heat_maps: bool = False,
        ignore: Ignore = None,
        sensitivity: Sensitivity = "normal",
    ) -> Result:
        """Captions two paths, files' bytes, PIL images or arrays. See `attempt` for the options."""
        options = {"beam_size": beam_size, "heat_maps": heat_maps, "sensitivity": sensitivity}
        return next(self.batch([(before, after)], batch_size=1, ignore=ignore, **options))

    def save_word_maps(
        self, path: str | os.PathLike[str], before: Source, after: Source, **options: Any
    ) -> Result:
        """Captions a pair, and draws the attention at each word into a `.pdf` or `.svg` file."""
        from medic_jax.report.pair_figure import write_word_maps  # It loads the whole report.

        result = self(before, after, heat_maps=True, **options)
        images = self.read_pair(before, after, pages=result.pages, ignore=options.get("ignore"))
        write_word_maps(user_path(path), *images, result, align=self.settings.features.align)
        return result

    def batch(self, pairs: Iterable[Pair], **options: Any) -> Iterator[Result]:
        """Like `attempt`, but raises the `UserError` of a pair that cannot be captioned."""
        for outcome in self.attempt(pairs, **options):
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
        ignore: Ignore = None,
        sensitivity: Sensitivity = "normal",
    ) -> Iterator[Result | UserError]:
        """Yields each pair's result or error, keeping only one batch in memory at a time.

        Args:
            pairs: Each is `(before, after)`, or `(before, after, ignore)` with areas of its own.
            beam_size: By default, the model's setting.
            ignore: Where changes do not count: a box `(x0, y0, x1, y1)` in pixels of the after
                image, a mask of that image's size that is white or true there, or a list of those.
            sensitivity: With "low", only clear changes count. With "strict", every pixel does.
        """
        beam_size = self.settings.eval.beam_size if beam_size is None else beam_size
        _check_count("beam_size", beam_size, MAX_BEAM_SIZE)
        _check_count("batch_size", batch_size, MAX_BATCH_SIZE)
        if sensitivity not in get_args(Sensitivity):
            raise unknown_choice("sensitivity", str(sensitivity), get_args(Sensitivity))
        areas = parse_ignore(ignore)
        options = Options(batch_size, beam_size, heat_maps, sensitivity)
        return caption_pairs(self._captioner, pairs, lambda x: self._pair(x, areas), options)

    def _pair(self, pair: Pair, areas: tuple[Area, ...]) -> ImagePair:
        if isinstance(pair, str | bytes) or not hasattr(pair, "__len__") or len(pair) not in (2, 3):
            raise UserError(f"A pair is two images, (before, after), not {pair!r:.80}.")
        before, after, *own = pair
        areas += parse_ignore(own)
        return ImagePair(named(before), named(after), areas, self.scaling, bool(self.photos_name))


def _open_photos(
    folder: ModelFolder, moved: MovedFiles, nouns: Sequence[str] | None, name: str
) -> PhotoCaptioner:
    def build() -> PhotoModel:
        return PhotoModel(TrainedLocator.read(folder, moved), nouns, read_memory(folder))

    return PhotoCaptioner(build, name)


def _open_trained(folder: ModelFolder, moved: MovedFiles, name: str) -> TrainedCaptioner:
    trained = TrainedModel.read(folder, moved)
    familiar = Familiar.read(folder.familiar, trained.spec.feature_shape[-1])
    return TrainedCaptioner(trained, familiar, name)


def _check_count(name: str, value: int, limit: int) -> None:
    if not (isinstance(value, int | np.integer) and 1 <= value <= limit):
        raise UserError(f"{name} must be a whole number from 1 to {limit}, not {value!r}.")
