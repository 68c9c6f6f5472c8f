"""Confidence: its signals, its fit, its measures and its file."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.datasets.records import Record
from medic_jax.datasets.synthetic.facts import ATTRIBUTES
from medic_jax.datasets.synthetic.judge import SceneJudge
from medic_jax.datasets.synthetic.pairs import sample_pairs
from medic_jax.datasets.synthetic.probe import probe_signals
from medic_jax.decoding import signals
from medic_jax.errors import UserError
from medic_jax.evaluation.confidence import confidence_measures
from medic_jax.storage.calibration import Calibration
from medic_jax.text.vocabulary import Vocabulary
from tests.support import tiny


def test_the_fit_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    values = -rng.exponential(1, 2000)
    truth = 1 / (1 + np.exp(-3 - 2 * values))
    rows = [{"log_x": x, "noise": rng.normal()} for x in values]
    calibration = Calibration.fit(rows, (rng.random(2000) < truth).tolist(), "test")
    assert np.abs([calibration(row) for row in rows] - truth).mean() < 0.02


@given(st.lists(st.tuples(st.floats(-60, 9), st.booleans()), min_size=1, max_size=6))
def test_a_tiny_validation_gives_probabilities_that_never_fall_as_the_likelihood_rises(cases):
    values, right = zip(*cases, strict=True)
    calibration = Calibration.fit([{"log_x": x} for x in values], right, "test")
    confidences = [calibration({"log_x": x}) for x in (-1000, *sorted(values), 1000)]
    assert confidences == pytest.approx(sorted(confidences))
    assert 0 <= confidences[0] <= confidences[-1] <= 1
    if len(set(right)) == 1:
        expected = (sum(right) + 1) / (len(right) + 2)
        assert confidences[1:-1] == pytest.approx([expected] * len(right), abs=0.01)


def test_auc_counts_ties_as_half_and_the_error_weighs_bins_by_their_size():
    measures = confidence_measures([0.95, 0.95, 0.95, 0.25], [True, True, False, False])
    assert measures["auc"] == 75
    assert measures["ece"] == pytest.approx((3 * (95 - 200 / 3) + 25) / 4)
    assert confidence_measures([0.5], [True])["auc"] is None


def test_the_file_holds_for_one_step_and_damage_is_named(tmp_path):
    path, probe = tmp_path / "calibration.json", np.arange(6, dtype=np.float32).reshape(2, 3)
    assert Calibration.read(path, 7) is None
    calibration = Calibration(0.5, {"log_x": 2.0}, [0.0, 0.1, 0.2], "test", 4, 3, 7, probe)
    calibration.write(path)
    assert (Calibration.read(path, 7), Calibration.read(path, 8)) == (calibration, None)
    np.testing.assert_array_equal(Calibration.read(path, 7).probe, probe)
    stored = json.loads(path.read_text())
    for edit in ({"format_version": 2}, {"bias": "1"}, {"curve": []}, {"probe": {"shape": [1]}}):
        path.write_text(json.dumps(stored | edit))
        with pytest.raises(UserError, match="Upgrade" if "format_version" in edit else "damaged"):
            Calibration.read(path, 7)


def test_router_signals_follow_the_caption_and_not_the_routers_choice():
    probabilities = {"color": 0.7, "move": 0.2, "no_change": 0.1}
    for labeller, caption, expected in [
        ("clevr", "the cube moved", 0.2),
        ("", "nothing has changed", 0.1),
        ("", "la porte est ouverte", 0.7),
    ]:
        spec = dataclasses.replace(tiny.SPEC, labeller=labeller)
        found = signals.router_signals(caption, "color", probabilities, spec)
        assert found == {"log_routers": pytest.approx(np.log(expected))}


def test_attributes_count_with_their_synonyms_and_landmarks_do_not_count():
    caption = "the tiny thing behind the big cube turned red"
    vocabulary = Vocabulary.from_captions([caption, "small blue ball"])
    spec = dataclasses.replace(tiny.SPEC, vocabulary=vocabulary, labeller="clevr")
    uniform = np.full((12, len(signals.attribute_ids(spec))), -3.0)
    found = signals.attribute_signals(vocabulary.encode(caption, 12).tolist(), uniform, spec)
    assert found == {"log_attributes": pytest.approx(np.log(2 / 3 * 1 / 2))}


def test_the_judges_probe_sees_whether_a_captions_objects_are_there():
    rng, values = np.random.default_rng(0), list(itertools.chain(*ATTRIBUTES.values()))

    def features(shot):
        """A channel for each attribute, with a blob where an object has it."""
        grid = rng.uniform(0, 0.05, (12, 18, len(values)))
        for item in shot.scene:
            right, up = shot.view.camera.project(item)
            offsets = np.indices((12, 18)).T - [[[6 - 9 * up, 9 + 9 * right]]]
            for name in ATTRIBUTES:
                grid[..., values.index(getattr(item, name))] += np.exp(-(offsets**2).sum(-1)).T
        return grid

    def read(record):
        (change,) = scenes[record.id]
        return np.stack([features(change.before), features(change.after)])

    first, *pairs = itertools.islice(sample_pairs(0, "test", 0.1, (2, 3)), 101)
    scenes = {id: changes for id, _, changes in pairs}
    captions = [(Record(id, texts, (), "", ""), texts[0]) for id, texts, _ in pairs]
    assert SceneJudge(dict(list(scenes.items())[1:])).fit_probe(captions, read) is None
    probe, held_out = SceneJudge(scenes).fit_probe(captions, read)
    assert np.median([x["log_subject_seen"] for x in held_out if "log_subject_seen" in x]) > -1

    shot = first[2][0].before
    pair = np.stack([features(shot)] * 2)
    left, *_, right = sorted(shot.scene, key=shot.view.camera.project)
    one, other = (f"the {x.size} {x.color} {x.material} {x.shape}" for x in (left, right))
    absent = next(x for x in ATTRIBUTES["color"] if x not in {item.color for item in shot.scene})
    for caption, name, is_seen in [
        (f"{one} moved", "log_subject_seen", True),
        (f"the {absent} thing moved", "log_subject_seen", False),
        (f"{one} moved", "log_subject_unique", True),
        ("the thing moved", "log_subject_unique", False),
        (f"{one} left of {other} moved", "log_landmark_placed", True),
        (f"{one} right of {other} moved", "log_landmark_placed", False),
    ]:
        assert (probe_signals(probe, pair, caption)[name] > -1) == is_seen, caption


def test_only_a_reference_is_right_of_a_pair_whose_scene_is_unknown():
    record = Record("0", ("the cube moved",), (), "", "")
    assert SceneJudge({}).is_right(record, "the cube moved")
    assert not SceneJudge({}).is_right(record, "the block moved")
