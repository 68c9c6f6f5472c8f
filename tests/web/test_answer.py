"""When the page says that the sentence and the bars disagree, and which examples it offers."""

import dataclasses
import types

import pytest

from medic_jax import Captioner
from medic_jax.captioning.result import Result
from medic_jax.web.answer import disputed
from medic_jax.web.examples import choose_examples
from tests.support.stored_models import EXPORT, noise

MOVED, SAME = "the red cube moved", "nothing has changed"


@pytest.mark.parametrize(
    ("caption", "labeller", "chosen", "shares", "expected"),
    [
        (MOVED, "clevr", "move", (0.7, 0.2, 0.1), None),
        (MOVED, "clevr", "add", (0.2, 0.7, 0.1), ("move", 0.2)),
        (MOVED, "clevr", "move", (0.35, 0.25, 0.4), ("move", 0.35)),
        (SAME, "clevr", "move", (0.35, 0.25, 0.4), ("no_change", 0.4)),
        (SAME, "", "no_change", (0.1, 0.1, 0.8), None),
        (MOVED, "", "no_change", (0.125, 0.125, 0.75), ("change", 0.25)),
        (MOVED, "", "add", (0.2, 0.7, 0.1), None),
        (MOVED, "clevr", "move", (), None),
    ],
)
def test_disagreement(captioner, caption, labeller, chosen, shares, expected):
    shares = dict(zip(("move", "add", "no_change"), shares, strict=False)) or None
    result = Result(caption, chosen != "no_change", None, chosen, shares)
    assert disputed(dataclasses.replace(captioner.spec, labeller=labeller), result) == expected


@pytest.mark.parametrize(
    ("models", "suffixes"),
    [
        (("photos",), [".jpg"] * 2),
        (("photos", "shapes"), [".jpg", ".jpg", ".png"]),
        (("runs/demo",), [".png"]),
    ],
)
def test_the_examples_suit_the_models(captioner, models, suffixes, tmp_path, monkeypatch):
    scene = types.SimpleNamespace(before=noise(0), after=noise(1))
    monkeypatch.setattr(Captioner, "models", models)
    monkeypatch.setattr(captioner, "photos_name", "photos" if "photos" in models else None)
    monkeypatch.setattr("medic_jax.web.examples._scenes", lambda data: [scene])
    examples = choose_examples(captioner, None, tmp_path)
    assert [before.suffix for before, _ in examples] == suffixes
    assert all(path.is_file() for pair in examples for path in pair)


def test_a_loaded_model_is_the_only_one(captioner):
    assert captioner.models == (str(EXPORT),)
