"""Example image pairs for the web page."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from medic_jax.api import Captioner
from medic_jax.config.settings import DataSettings
from medic_jax.datasets.manifest import read_manifest
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.errors import UserError
from medic_jax.io.images import encode_png

_COUNT = 6
_LAUNCH_PAD = [Path(__file__).with_name("assets") / f"{day}.jpg" for day in ("monday", "tuesday")]


def choose_examples(
    captioner: Captioner, manifest: Path | None, folder: Path
) -> list[tuple[Path, Path]]:
    """Returns a manifest's first pairs, or else pairs that suit each of the captioner's models."""
    if manifest:
        return [entry.paths for entry in read_manifest(manifest, needs_captions=False)[:_COUNT]]
    empty, rocket = _LAUNCH_PAD
    examples = [(empty, rocket), (rocket, empty)] if captioner.photos_name else []
    if captioner.models != (captioner.photos_name,):
        for number, pair in enumerate(_scenes(captioner.settings.data), 1):
            paths = folder / f"{number}_before.png", folder / f"{number}_after.png"
            for pixels, path in zip((pair.before, pair.after), paths, strict=True):
                path.write_bytes(encode_png(pixels))
            examples.append(paths)
    return examples


def warm_up(
    captioner: Captioner, examples: list[tuple[Path, Path]]
) -> tuple[list[tuple[Path, Path]], str]:
    """Loads and compiles each model, so that the first request is fast.

    Returns:
        The examples that can be captioned, and the error if `photos` cannot be loaded.
    """
    old, new = (Image.new("RGB", (width, 8)) for width in (8, 9))  # Two sizes go to `photos`.
    *_, last = captioner.attempt([*examples[-1:], (old, new)], batch_size=1, heat_maps=True)
    if not (captioner.photos_name and isinstance(last, UserError)):
        return examples, ""
    tried = zip(examples, captioner.attempt(examples, batch_size=1), strict=True)
    return [pair for pair, outcome in tried if not isinstance(outcome, UserError)], str(last)


def _scenes(data: DataSettings) -> Iterable[Any]:
    """Test scenes, if the model's dataset is synthetic."""
    if data.name != "synthetic":
        return ()
    scenes = data.synthetic
    return generate(
        scenes.seed,
        "test",
        _COUNT,
        size=(240, 360),
        viewpoint=scenes.viewpoint,
        objects=scenes.objects,
        pairs_per_scene=1,
        most_changes=scenes.most_changes,
    )
