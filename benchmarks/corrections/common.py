"""Looks at each pair once, so that many draws of training pairs cost little."""

import functools
from pathlib import Path

from PIL import Image

from medic_jax.captioning.interface import Pictures
from medic_jax.io.images import load_image
from medic_jax.photos.corrections.candidates import Surveyed
from medic_jax.photos.model import PhotoModel
from medic_jax.storage.trained_model import TrainedLocator

DRAWS = 3


@functools.cache
def model() -> PhotoModel:
    return PhotoModel(TrainedLocator.load("photos"))


@functools.cache
def survey(before: Path, after: Path) -> Surveyed:
    return survey_images(load_image(before), load_image(after))


def survey_images(before: Image.Image, after: Image.Image) -> Surveyed:
    return model().survey(Pictures(before, after))


def spread(percentages: list[float]) -> str:
    """The mean, and then each draw's figure."""
    each = ", ".join(f"{x:.1f}" for x in percentages)
    return f"{sum(percentages) / len(percentages):.1f}% ({each})"
