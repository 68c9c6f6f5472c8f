import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.evaluation.metrics import METRICS, cider, score_captions

CAPTIONS = {"a": "the red cube has moved", "b": "one small ball is missing"}
REFERENCES = {key: [caption] for key, caption in CAPTIONS.items()}


def test_reproduces_the_published_ddla_figures(real_data):
    folder = real_data / "spot-the-diff/predictions"
    results = json.loads((folder / "ddla_rerun_predfile.json").read_text())
    predictions = {item["image_id"]: item["caption"] for item in results}
    references = {}
    for item in json.loads((folder / "ddla_rerun_gtfile.json").read_text())["annotations"]:
        references.setdefault(item["image_id"], []).append(item["caption"])
    expected = [29.6298, 18.6950, 11.7572, 7.5705, None, 27.9675, 35.0620, None]
    scores = score_captions(predictions, references).scores
    assert scores == pytest.approx(dict(zip(METRICS, expected, strict=True)), abs=5e-5)
    assert cider(predictions, references) == scores["CIDEr"]


def test_perfect_captions_get_full_marks_in_silence(capfd):
    result = score_captions({key: CAPTIONS[key].upper() + "." for key in "ba"}, REFERENCES)
    expected = dict.fromkeys(METRICS, 100) | {"CIDEr": 1000, "METEOR": None, "SPICE": None}
    assert result.scores == pytest.approx(expected)
    assert {type(value) for value in result.scores.values()} == {float, type(None)}
    assert list(result.skipped) == ["METEOR", "SPICE"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("references", [REFERENCES["b"], [""], []])
def test_an_empty_prediction_scores_zero_for_its_own_pair(references):
    scores = score_captions(CAPTIONS | {"b": ""}, REFERENCES | {"b": references}).scores
    assert (scores["ROUGE-L"], scores["CIDEr"]) == pytest.approx((50, 500))


@pytest.mark.parametrize("references", [{}, {"a": []}, {"a": ["", "."]}])
def test_with_nothing_to_match_every_metric_is_skipped(references):
    predictions = dict.fromkeys(references, "the cube moved")
    result = score_captions(predictions, references)
    assert result.scores == dict.fromkeys(METRICS)
    assert tuple(result.skipped) == METRICS
    assert cider(predictions, references) == 0


@pytest.mark.parametrize("score", [score_captions, cider])
def test_ids_on_one_side_only_are_listed(score):
    with pytest.raises(UserError, match=r"No prediction for: b\. No reference for: c\."):
        score({"a": "x", "c": "y"}, REFERENCES)


TEXTS = st.text("ab .|\n\r")


@given(st.dictionaries(st.text(), st.tuples(TEXTS, st.lists(TEXTS))))
def test_every_metric_is_a_finite_number_or_has_a_reason(corpus):
    predictions = {key: prediction for key, (prediction, _) in corpus.items()}
    result = score_captions(predictions, {key: texts for key, (_, texts) in corpus.items()})
    assert tuple(result.scores) == METRICS
    for name, value in result.scores.items():
        assert (value is None) == (name in result.skipped)
        assert value is None or (math.isfinite(value) and value >= 0)
