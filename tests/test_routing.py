import json
import subprocess
import sys

import numpy as np
import pytest

from medic_jax.decoding.predictions import Prediction
from medic_jax.evaluation.routing import routing_measures
from medic_jax.taxonomy import Taxonomy

TWO = Taxonomy(("add", "drop"))


def routed(change, add):
    """What routers say that give `change` to a change, and `add` of that to its first type."""
    joint = {"add": change * add, "drop": change * (1 - add), "no_change": 1 - change}
    name = "no_change" if change <= 0.5 else "add" if add >= 0.5 else "drop"
    return Prediction("", change > 0.5, change, name, joint)


def test_both_stages_on_a_worked_example():
    predictions = [routed(0.95, 0.85), routed(0.25, 0.85), routed(0.95, 0.65), routed(0.05, 0.5)]
    measures = routing_measures(predictions, ["add", "add", "drop", "no_change"], TWO)
    assert json.loads(json.dumps(measures)) == measures
    assert measures["confusion"] == {
        "types": ["add", "drop", "no_change"],
        "counts": [[1, 0, 1], [1, 0, 0], [0, 0, 1]],
    }
    first, second = measures["change"], measures["type"]
    assert (first["count"], first["accuracy"]) == (4, 75)
    assert [(row["low"], row["count"]) for row in first["bins"]] == [(70, 1), (90, 3)]
    assert first["ece"] == pytest.approx((75 + 3 * 5) / 4)
    # The second pair never reached the type router, which still had it right.
    assert (second["count"], second["accuracy"]) == (3, pytest.approx(200 / 3))
    assert second["ece"] == pytest.approx((65 + 2 * 15) / 3)


def test_only_an_overconfident_router_has_a_large_calibration_error():
    rng = np.random.default_rng(0)
    chances = rng.random(4000)
    truth = ["add" if changed else "no_change" for changed in rng.random(4000) < chances]
    honest = routing_measures([routed(p, 1) for p in chances], truth, TWO)["change"]
    certain = routing_measures([routed(p.round(), 1) for p in chances], truth, TWO)["change"]
    assert honest["accuracy"] == certain["accuracy"]
    assert honest["ece"] < 3
    assert certain["ece"] == pytest.approx(100 - certain["accuracy"])


def test_pairs_of_unknown_type_are_left_out():
    assert routing_measures([routed(0.9, 0.9)] * 2, ["add", None], TWO)["count"] == 1
    nothing = routing_measures([routed(0.9, 0.9)], [None], TWO)
    assert (nothing["count"], nothing["change"], nothing["type"]) == (0, None, None)


def test_a_stage_that_the_taxonomy_lacks_is_not_judged():
    always = Prediction("", True, 1.0, "add", {"add": 0.75, "drop": 0.25})
    measures = routing_measures([always], ["add"], Taxonomy(("add", "drop"), (), False))
    assert (measures["change"], measures["type"]["accuracy"]) == (None, 100)
    single = Prediction("", True, 0.75, "add", {"add": 0.75, "no_change": 0.25})
    measures = routing_measures([single], ["add"], Taxonomy(("add",)))
    assert (measures["change"]["accuracy"], measures["type"]) == (100, None)


def test_a_change_probability_of_zero_gives_finite_measures():
    json.dumps(routing_measures([routed(0.0, 0.5)], ["drop"], TWO), allow_nan=False)


def test_a_model_without_medic_has_no_measures():
    assert routing_measures([Prediction("", True, None, "add", None)], ["add"], TWO) is None


def test_it_does_not_import_jax():
    code = "import sys, medic_jax.evaluation.routing; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
