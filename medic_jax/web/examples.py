"""Example image pairs for the web page."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from medic_jax.api import Captioner
from medic_jax.config.settings import DataSettings
from medic_jax.datasets.manifest import read_manifest
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.io.images import ImageSource
from medic_jax.io.scaling import Scaling

_COUNT = 6
_LAUNCH_PAD = [Path(__file__).with_name("assets") / f"{day}.jpg" for day in ("monday", "tuesday")]


def choose_examples(
    captioner: Captioner, manifest: Path | None, folder: Path
) -> list[tuple[Path, Path]]:
    """Returns a manifest's first pairs, or else pairs that suit each of the captioner's models."""
    examples = []
    if manifest or captioner.models != (captioner.photos_name,):
        examples += write_examples(captioner.settings.data, manifest, folder, captioner.read_pair)
    if not manifest and captioner.photos_name:
        empty, rocket = _LAUNCH_PAD
        examples = [(empty, rocket), (rocket, empty), *examples]
    return examples


def write_examples(
    data: DataSettings,
    manifest: Path | None,
    folder: Path,
    read_pair: Callable[[ImageSource, ImageSource], Sequence[Image.Image]] | None = None,
) -> list[tuple[Path, Path]]:
    """Saves a manifest's first pairs, or test scenes if the model's dataset is synthetic."""
    examples = []
    for number, pair in enumerate(_pairs(data, manifest), 1):
        paths = folder / f"{number}_before.png", folder / f"{number}_after.png"
        for image, path in zip((read_pair or Scaling().load)(*pair), paths, strict=True):
            image.save(path)
        examples.append(paths)
    return examples


def _pairs(data: DataSettings, manifest: Path | None) -> Iterator[tuple[ImageSource, ImageSource]]:
    if manifest:
        yield from (e.paths for e in read_manifest(manifest, needs_captions=False)[:_COUNT])
    elif data.name == "synthetic":
        scenes = data.synthetic
        for pair in generate(
            scenes.seed,
            "test",
            _COUNT,
            size=(240, 360),
            viewpoint=scenes.viewpoint,
            objects=scenes.objects,
            pairs_per_scene=1,
            most_changes=scenes.most_changes,
        ):
            yield Image.fromarray(pair.before), Image.fromarray(pair.after)
