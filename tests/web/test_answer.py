"""When the page says that the sentence and the bars disagree, and which examples it offers."""

import dataclasses
import types

import pytest
from fastapi.testclient import TestClient

from medic_jax import Captioner
from medic_jax.captioning.result import Result
from medic_jax.errors import UserError
from medic_jax.text.taxonomy import Taxonomy
from medic_jax.web import server
from medic_jax.web.answer import disputed
from medic_jax.web.examples import choose_examples, warm_up
from tests.support.stored_models import EXPORT, PAIR, noise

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


def page_of(captioner, examples=(), **options):
    app = server.build_app(captioner, examples, most_bytes=10**6, local_only=False, **options)
    return TestClient(app).get("/").text


def test_a_model_that_did_not_load_is_not_offered(monkeypatch, tmp_path):
    def refuse(*_):
        raise UserError("Connect to the Hub.")

    monkeypatch.setattr("medic_jax.api.TrainedLocator", types.SimpleNamespace(read=refuse))
    monkeypatch.setattr("medic_jax.storage.locating.BUNDLED", EXPORT)
    both = Captioner.load()
    examples, error = warm_up(both, [*choose_examples(both, None, tmp_path)[:2], PAIR])
    assert examples == [PAIR]
    page = page_of(both, examples, photos_error=error)
    assert "Connect to the Hub." in page
    assert "is for photographs" not in page
    assert "is for photographs" in page_of(both)


def test_the_page_names_the_types_that_photos_was_taught(captioner, monkeypatch):
    spec = dataclasses.replace(captioner.spec, taxonomy=Taxonomy(("add", "copper", "spur")))
    monkeypatch.setattr(captioner, "spec", spec)
    monkeypatch.setattr(captioner, "photos_name", str(EXPORT))
    assert "taught these kinds of change: copper, spur." in page_of(captioner)


def test_a_loaded_model_is_the_only_one(captioner):
    assert captioner.models == (str(EXPORT),)
