"""Example image pairs for the web page."""

from collections.abc import Iterator
from pathlib import Path

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.manifest import read_manifest
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.io.images import ImageSource, load_image

_COUNT = 6


def write_examples(
    data: DataSettings, manifest: Path | None, folder: Path
) -> list[tuple[Path, Path]]:
    """Saves a manifest's first pairs, or test scenes if the model's dataset is synthetic."""
    examples = []
    for number, pair in enumerate(_pairs(data, manifest), 1):
        paths = folder / f"{number}_before.png", folder / f"{number}_after.png"
        for image, path in zip(pair, paths, strict=True):
            load_image(image).save(path)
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
            yield pair.before, pair.after
