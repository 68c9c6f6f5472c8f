import pytest

from medic_jax.errors import UserError
from medic_jax.evaluation.change_aware import Accuracies, accuracies, score_with_types
from medic_jax.evaluation.metrics import WITHOUT_JAVA, score_captions

REFERENCES = {
    "1": ["the red cube moved"],
    "2": ["the small ball changed its location"],
    "3": ["the red cube has appeared"],
    "4": ["there is no change"],
    "5": ["the blue ball is gone"],
}
PREDICTIONS = {key: texts[0] for key, texts in REFERENCES.items()} | {"2": "the small ball moved"}


def as_types(texts):
    return {key: tuple(text.split()) for key, text in texts.items()}


TYPES = as_types({"1": "move", "2": "move", "3": "add", "4": "no_change", "elsewhere": "color"})


def score_per_type(*arguments, **keywords):
    return score_with_types(*arguments, **keywords, metrics=WITHOUT_JAVA)["per_type"]


def test_each_type_is_scored_as_its_own_corpus():
    alone = score_captions({k: PREDICTIONS[k] for k in "12"}, {k: REFERENCES[k] for k in "12"})
    assert score_per_type(PREDICTIONS, REFERENCES, TYPES)["move"] == {"count": 2, **alone.scores}


def test_types_follow_the_order_given_and_need_pairs():
    per_type = score_per_type(PREDICTIONS, REFERENCES, TYPES, order=("color", "no_change"))
    counts = [(name, scores["count"]) for name, scores in per_type.items()]
    assert counts == [("no_change", 1), ("add", 1), ("move", 2)]


def test_a_missing_prediction_is_an_error_even_for_an_untyped_pair():
    with pytest.raises(UserError, match="No prediction for: 5"):
        score_per_type({key: PREDICTIONS[key] for key in "1234"}, REFERENCES, TYPES)


@pytest.mark.parametrize(
    ("guess", "truth", "expected"),
    [
        ("add", "add", Accuracies(100, 100)),
        ("no_change", "no_change", Accuracies(100, 100)),
        ("drop", "add", Accuracies(100, 0)),
        ("no_change", "add", Accuracies(0, 0)),
        ("add", "no_change", Accuracies(0, 0)),
        ("", "add", Accuracies(0, 0)),
        ("", "no_change", Accuracies(0, 0)),
        ("move add", "add move", Accuracies(100, 100)),
        ("add", "add move", Accuracies(100, 0)),
        ("add move", "add", Accuracies(100, 0)),
    ],
)
def test_how_one_pair_is_judged(guess, truth, expected):
    assert accuracies(as_types({"1": guess}), as_types({"1": truth})) == expected


def test_accuracy_is_over_every_id_in_the_truth_and_no_other():
    predicted = as_types({"1": "add", "2": "move", "3": "", "4": "no_change", "5": "add"})
    truth = as_types({"1": "add", "2": "add", "3": "add", "4": "no_change"})
    assert accuracies(predicted, truth) == Accuracies(change=75, type=50)
    assert accuracies(predicted, {}) == Accuracies(change=None, type=None)
