"""Types found with no taxonomy."""

import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax.datasets.records import Record
from medic_jax.errors import UserError
from medic_jax.labeling.discovery import Group, find_groups, name_groups
from medic_jax.labeling.pairs import purity
from medic_jax.labeling.predicates import predicates
from medic_jax.training import discovered_types
from tests.support.cli import SMOKE, medic, refusal

THINGS = [
    f"{color} {thing}"
    for color in ("red", "green", "white", "black")
    for thing in ("door", "window", "gate", "box", "drawer")
]
PHRASES = {
    "opened": ("the {} was opened", "somebody opened the {}", "the {} stands ajar"),
    "closed": ("the {} was closed", "somebody shut the {}", "somebody closed the {}"),
    "no_change": ("nothing happened", "it looks alike", "nothing is different"),
}


def site(count, seed=0):
    """Captions in words that no rule of ours knows, and their true types."""
    rng, truth = random.Random(seed), {str(id): list(PHRASES)[id % 3] for id in range(count)}
    things = {id: rng.choice(THINGS) for id in truth}
    return {
        id: [phrase.format(things[id]) for phrase in rng.sample(PHRASES[kind], 3)]
        for id, kind in truth.items()
    }, truth


@pytest.mark.parametrize("seed", range(3))
def test_pairs_are_grouped_by_what_happened_and_not_to_what(seed):
    captions, truth = site(90, seed)
    groups = find_groups(captions)
    assert [{truth[id] for id in group.pairs} for group in groups] == [{name} for name in PHRASES]
    assert all(group.name.startswith(name) for group, name in zip(groups, PHRASES, strict=True))


def test_no_group_is_unchanged_where_no_pair_is():
    captions, truth = site(90)
    groups = find_groups({id: captions[id] for id in truth if truth[id] != "no_change"})
    assert [group.name.split("_")[0] for group in groups] == ["opened", "closed"]


def test_words_for_objects_stand_for_their_class():
    turned = [f"the gate turned {color}" for color in ("red", "green")]
    said = predicates([*(f"the {thing} behind a {thing} fell" for thing in THINGS), *turned])
    assert said[turned[0]] == said[turned[1]] > {"turned"}
    assert said["the red door behind a red door fell"] == {"fell"}


@given(st.lists(st.text(max_size=30), max_size=8))
def test_any_text_has_a_predicate(captions):
    assert predicates(captions).keys() == set(captions)


def test_names_are_distinct_and_no_change_is_reserved():
    groups = [Group("", words, "", []) for words in (["no", "change"], ["a/b"], ["a/b"])]
    assert [g.name for g in name_groups(groups, None)] == ["no_change_2", "a_or_b", "a_or_b_2"]


@pytest.mark.parametrize(
    "captions", [site(12)[0], {str(id): ["it moved"] for id in range(40)}, {"1": ["..."]}]
)
def test_too_little_to_go_on_is_refused(captions):
    with pytest.raises(UserError, match="at least 20 pairs"):
        find_groups(captions)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("suspect", "name"), [(0, "no_change"), (1, "still")])
def test_features_decide_symmetry_and_confirm_no_change(seed, suspect, name, caplog):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(3, 100, 2, 1, 1, 16))  # Group, pair, image, and the grid.
    features[1, :, 1, ..., 0] += 9 * rng.choice([-1, 1], (100, 1, 1))
    features[2, :, 1, ..., 1] += 4
    rows = features.reshape(-1, 1, 1, 16)
    records = [Record(str(n), (), (), str(2 * n), str(2 * n + 1)) for n in range(300)]
    groups = [
        Group("", [word], "", [record.id for record in records[100 * at :][:100]])
        for at, word in enumerate(["still", "swayed", "grew"])
    ]
    judged = discovered_types.judge(
        name_groups(groups, suspect), records, lambda digests: rows[list(map(int, digests))]
    )
    assert [(g.name, g.symmetric) for g in judged] == [
        (name, True),
        ("swayed", True),
        ("grew", False),
    ]
    assert ("no change router" in caplog.text) == bool(suspect)


def test_purity_counts_a_pair_in_no_group_as_wrong():
    labels = {"1": ("a",), "2": ("a",), "3": ("a",), "4": (), "5": ("b",)}
    assert purity(labels, {"1": ("x",), "2": ("x",), "3": ("y",), "4": ("y",)}).accuracy == 50


def test_the_real_clevr_captions_fall_into_their_five_types(real_data, tmp_path):
    label = ["label", f"--captions={real_data / 'clevr-change/caption_sample.json'}"]
    medic(*label, "--taxonomy=clevr", f"--output={tmp_path / 'true.json'}")
    truth = f"--truth={tmp_path / 'true.json'}"
    found = medic(*label, "--taxonomy=discover", truth, "--json").json
    assert (found["count"], found["groups"]) == (195, 5)
    assert found["purity"] >= 90


@pytest.mark.slow
def test_a_run_needs_no_types_and_resumes_with_those_it_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (captions, truth), rng = site(90), np.random.default_rng(0)
    for id, kind in truth.items():
        for side, level in enumerate({"opened": (0, 200), "closed": (200, 0)}.get(kind, (90, 90))):
            pixels = level + rng.integers(40, size=(32, 48, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"{id}_{side}.png")
    rows = [{"before": f"{i}_0.png", "after": f"{i}_1.png", "caption": captions[i]} for i in truth]
    (tmp_path / "pairs.json").write_text(json.dumps(rows))
    settings = "data.name=custom data.source=pairs.json data.types=discover train.steps=2"
    command = [SMOKE, *(f"--config.{setting}" for setting in settings.split())]
    assert "Discovered 3 types" in medic(*command).err
    taxonomy = json.loads((tmp_path / "runs/smoke/model.json").read_text())["taxonomy"]
    assert taxonomy["has_no_change"]
    assert {name.split("_")[0] for name in taxonomy["asymmetric"]} == {"opened", "closed"}

    monkeypatch.setattr(discovered_types, "find_groups", None)
    medic(*command)
    message = refusal(*command, "--workdir=other", "--config.data.label_noise=0.1")
    assert "needs known types" in message
