import json

import numpy as np
import pytest

from medic_jax.decoding.predictions import Prediction
from medic_jax.evaluation.routing import routed_types, routing_measures
from medic_jax.text.taxonomy import Taxonomy

TWO = Taxonomy(("add", "drop"))
SEVERAL = Taxonomy(("add", "drop"), multi_change=True)
ADD, DROP, SAME, BOTH = ("add",), ("drop",), ("no_change",), ("add", "drop")


def routed(change, add):
    """What routers say that give `change` to a change, and `add` of that to its first type."""
    joint = {"add": change * add, "drop": change * (1 - add), "no_change": 1 - change}
    name = "no_change" if change <= 0.5 else "add" if add >= 0.5 else "drop"
    return Prediction("", change > 0.5, change, name, joint)


def multi_label(change, add, drop):
    joint = {"add": change * add, "drop": change * drop, "no_change": 1 - change}
    name = "no_change" if change <= 0.5 else "add" if add >= drop else "drop"
    return Prediction("", change > 0.5, change, name, joint)


def test_several_types_on_a_worked_example():
    chances = [(0.6, 0.9, 0.7), (0.9, 0.9, 0.2), (0.9, 0.1, 0.4), (0.2, 0.8, 0.8), (0.1, 0.9, 0.9)]
    predictions = [multi_label(*row) for row in chances]
    assert [routed_types(p, SEVERAL) for p in predictions] == [BOTH, ADD, DROP, SAME, SAME]
    measures = routing_measures(predictions, [BOTH[::-1], BOTH, DROP, BOTH, SAME], SEVERAL)
    assert json.loads(json.dumps(measures)) == measures
    assert (measures["change"]["accuracy"], measures["confusion"]) == (80, None)
    second = measures["type"]
    assert (second["count"], second["accuracy"]) == (4, 75)
    assert [row["confidence"] for row in second["bins"]] == pytest.approx([36, 63.5, 72])
    assert measures["per_type"]["drop"] == {"count": 4, "routed": 2, "precision": 100, "recall": 50}
    assert measures["per_type"]["no_change"]["precision"] == 50


def test_a_type_without_an_expert_is_shown_where_it_went():
    measures = routing_measures([routed(0.9, 0.2), routed(0.9, 0.8)], [("move",), ADD], TWO)
    assert measures["confusion"]["types"] == ["add", "drop", "no_change", "move"]
    assert measures["confusion"]["counts"][3] == [0, 1, 0, 0]
    assert (measures["change"]["accuracy"], measures["type"]["accuracy"]) == (100, 50)


def test_experts_of_other_names_are_judged_on_the_first_stage_alone():
    measures = routing_measures([routed(0.9, 0.2), routed(0.9, 0.8)], [("up",), ("down",)], TWO)
    assert (measures["change"]["accuracy"], measures["type"]) == (100, None)


def test_both_stages_on_a_worked_example():
    predictions = [routed(0.95, 0.85), routed(0.25, 0.85), routed(0.95, 0.65), routed(0.05, 0.5)]
    measures = routing_measures(predictions, [ADD, ADD, DROP, SAME], TWO)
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
    truth = [ADD if changed else SAME for changed in rng.random(4000) < chances]
    honest = routing_measures([routed(p, 1) for p in chances], truth, TWO)["change"]
    certain = routing_measures([routed(p.round(), 1) for p in chances], truth, TWO)["change"]
    assert honest["accuracy"] == certain["accuracy"]
    assert honest["ece"] < 3
    assert certain["ece"] == pytest.approx(100 - certain["accuracy"])


def test_pairs_of_unknown_type_are_left_out():
    assert routing_measures([routed(0.9, 0.9)] * 2, [ADD, ()], TWO)["count"] == 1
    nothing = routing_measures([routed(0.9, 0.9)], [()], TWO)
    assert (nothing["count"], nothing["change"], nothing["type"]) == (0, None, None)


def test_a_stage_that_the_taxonomy_lacks_is_not_judged():
    always = Prediction("", True, 1.0, "add", {"add": 0.75, "drop": 0.25})
    measures = routing_measures([always], [ADD], Taxonomy(("add", "drop"), (), False))
    assert (measures["change"], measures["type"]["accuracy"]) == (None, 100)
    single = Prediction("", True, 0.75, "add", {"add": 0.75, "no_change": 0.25})
    measures = routing_measures([single], [ADD], Taxonomy(("add",)))
    assert (measures["change"]["accuracy"], measures["type"]) == (100, None)


def test_a_change_probability_of_zero_gives_finite_measures():
    json.dumps(routing_measures([routed(0.0, 0.5)], [DROP], TWO), allow_nan=False)
    json.dumps(routing_measures([multi_label(0.0, 0.5, 0.5)], [DROP], SEVERAL), allow_nan=False)


def test_a_model_without_medic_has_no_measures():
    assert routing_measures([Prediction("", True, None, "add", None)], [ADD], TWO) is None
