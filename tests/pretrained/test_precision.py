"""Frozen networks keep float32 where the default is TF32, as it is on a GPU."""

import re

import jax
import numpy as np
import pytest

from medic_jax.evaluation import clip_score
from medic_jax.vision import extractor
from medic_jax.vision.encoders import EXTRACTORS
from tests.support.tiny_clip import write_tiny_clip


def assert_full_precision(function, *arguments):
    with jax.default_matmul_precision("tensorfloat32"):
        program = function.lower(*arguments).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products
    assert [line for line in products if line.count("HIGHEST") != 2] == []


def test_clip_score(tmp_path):
    write_tiny_clip(tmp_path)
    clip = clip_score._Clip(str(tmp_path))
    tokens, pixels = np.zeros((1, 2), int), np.zeros((1, clip._size, clip._size, 3))
    arguments = clip._weights, clip._towers, tokens, tokens[:, 0], pixels
    assert_full_precision(clip_score._cosines, *arguments)


@pytest.mark.parametrize("name", ["resnet18", "dinov2_small"])
def test_extractors(name):
    encoder = EXTRACTORS[name]
    pixels = np.zeros((1, *encoder.input_size((32, 32)), 3), np.uint8)
    params = encoder.prepare(encoder.read("random"))
    assert_full_precision(extractor._extract, params, pixels, encoder)
