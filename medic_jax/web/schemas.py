"""The bodies of the HTTP API's answers. Their docstrings appear in /openapi.json."""

from typing import Literal

import pydantic

Grid = list[list[float]]


class _Body(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Text(_Body):
    """Writing as it was read in each picture. It is empty where a picture has none."""

    before: str
    after: str


class Region(_Body):
    """The location of one change."""

    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in pixels of the upright after image."""
    score: float
    """The strength of the evidence, from 0 to 1."""
    type: str | None
    object: str | None
    """What changed, if the model can name it."""
    text: Text | None
    """The words that differ, if writing changed."""
    page: int
    """The after file's page or frame, from 1. A removed page has its number in the before file."""


class Caption(_Body):
    """What changed in one pair."""

    before: str | None
    """The name of the uploaded file."""
    after: str | None
    caption: str
    changed: bool | None
    change_probability: float | None
    change_type: str | None
    type_probabilities: dict[str, float] | None
    confidence: float | None
    """The probability that the caption is right, or null for a model with no calibration."""
    unfamiliar: bool | None
    """Whether the pair is unlike the training images, so that the caption cannot be trusted."""
    model: str
    regions: list[Region]
    """The changes, the most important first. It is empty if nothing changed."""
    conditions: list[str]
    """What differs in the whole picture without being a change in the scene, such as `night`."""
    pages: tuple[int | None, int | None]
    """The page of each file that the first region and the maps belong to, if it has one."""
    heat_maps: dict[str, Grid] | None = None
    """On request, the grids `router` and `decoder`, which span the image with values of 0 to 1."""
    image_maps: tuple[Grid, Grid] | None = None
    """On request, the evidence of change in the before and in the after image."""


class Error(_Body):
    """Why a request or a pair was not captioned. The names are given if the cause is in a pair."""

    before: str | None = None
    after: str | None = None
    error: str
    """The cause and the remedy."""


class Health(_Body):
    """The state of a server whose model is loaded."""

    status: Literal["ok"]
    version: str
    """The version of medic-jax."""
    pending: int
    """The number of pairs that are being captioned or are waiting, at most one per request."""
