import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from medic_jax.errors import UserError
from medic_jax.evaluation.metrics import METRICS, cider, cider_per_item, measure, score_captions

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


SENTENCES = st.lists(st.sampled_from(["red", "cube", "the"]), min_size=1, max_size=9).map(" ".join)
PAIRS = st.lists(st.tuples(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=3)), min_size=1)


@given(PAIRS, st.booleans())
def test_equals_pycocoevalcap_overall_and_pair_by_pair(pairs, one_is_silent):
    if one_is_silent:
        pairs = [*pairs, ("", ["red cube"]), ("red", [""])]
    predictions = {str(i): guess for i, (guess, _) in enumerate(pairs)}
    references = {str(i): truths for i, (_, truths) in enumerate(pairs)}
    theirs = references, {key: [guess] for key, guess in predictions.items()}
    bleu = zip(*Bleu(4).compute_score(*theirs, verbose=0), strict=True)
    expected = dict(zip(METRICS[:4], bleu, strict=True))
    expected |= {"ROUGE-L": Rouge().compute_score(*theirs), "CIDEr": Cider().compute_score(*theirs)}

    [measured] = measure([predictions], references)
    for name, (overall, each) in expected.items():
        assert measured.tallies[name].score() / 100 == pytest.approx(overall)
        assert measured.tallies[name].per_pair() / 100 == pytest.approx(list(each))
    per_item = cider_per_item(predictions, references)
    assert [per_item[key] / 100 for key in references] == pytest.approx(list(expected["CIDEr"][1]))
