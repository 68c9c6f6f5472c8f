import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.labeling.rules import NAMES, get_labeller, get_taxonomy
from medic_jax.labeling.type_map import read_type_map
from tests.support.paths import ROOT

DATA_PREP = ROOT / "data_prep"
ANNOTATIONS = {
    "spot_the_diff": "spot-the-diff/data/annotations",
    "image_editing_request": "image-editing-request",
}
# The training pairs of the authors' files that the test data leaves out.
UPSTREAM_ONLY = {
    "spot_the_diff": {f"{number}.png" for number in (192, 1772, 9327, 10427, 11231)},
    "image_editing_request": {f"Reddit_{number}" for number in (1967, 2040, 2222, 3787, 5574)},
}

SPOT_THE_DIFF = {
    "the green jeep by the gate is gone": "drop",
    "a cyclist has appeared near the kiosk": "add",
    "the lady by the kiosk has shifted": "move",
    "the jeep is in a new spot": "move",
    "the jeep has moved out of view": "drop",
    "the jeep has left the yard": "drop",
    "there is a jeep on the left": "add",
    "there is a jeep in the left picture": "drop",
    "there is no jeep at the gate": "drop",
    "there is no jeep at the gate in the first photo": "add",
    "the jeep in the before image is missing": "drop",
    "the jeep is missing from the before image": "add",
    "a jeep that wasn't there before is at the gate": "add",
    "the right photo has a jeep but the other photo does not": "add",
    "the picture on the left has more cyclists": "drop",
    "the first picture has an extra jeep": "drop",
    "the first image has 2 kids and the second image has five": "add",
    "two kids at the gate instead of 4": "drop",
    "the lady is now beside the kiosk": "move",
    "i can t spot any difference": "no_change",
    "no changes except that the jeep is gone": "drop",
    "the jeep is gone and a cyclist has appeared": "drop add",
    "the jeep is a different color": "",
    "the yard looks darker": "",
    "ok": "",
}
IMAGE_EDITING_REQUEST = {
    "Add a parrot to the background": "add",
    "Add a jungle background": "background",
    "Add some more contrast": "illumination",
    "Add a teal filter": "style",
    "Remove the pylon from the background": "drop",
    "Get rid of the backdrop and make it teal": "background",
    "Remove the orange tint": "style",
    "the pylon needs to be erased": "drop",
    "Remove the canoe and replace it with a raft": "replace",
    "Make the canoe orange": "replace",
    "Make the whole picture orange": "style",
    "Make the sky orange": "background",
    "Make the canoe dark green": "replace",
    "cut out the skier and put her on a dune": "background",
    "Tilt it a few degrees": "resize",
    "make it crisper and brighter": "style illumination",
    "Zoom in on the pier Erase the seagull brighten it": "resize drop illumination",
    "Darken the backdrop a touch": "background",
    "paint the backround teal": "background",
    "Put this child on a glacier": "background",
    "Lighten the skiers beard": "replace",
    "Make the skiers ears bigger": "replace",
    "Add some purple to the canoe": "replace",
    "Add some purple to the photo": "style",
    "Get rid of the greenness": "style",
    "Warp the whole photograph": "style",
    "Erase the upper half of this photo": "resize",
    "Turn this photograph to the left": "resize",
    "Take out kingfisher": "drop",
    "the skier needs a scarf": "add",
    "thanks in advance": "",
}


@pytest.mark.parametrize(
    ("name", "examples"),
    [("spot_the_diff", SPOT_THE_DIFF), ("image_editing_request", IMAGE_EDITING_REQUEST)],
)
def test_captions_get_the_types_that_they_state(name, examples):
    label = get_labeller(name)
    assert {caption: " ".join(label(caption)) for caption in examples} == examples
    assert set(" ".join(examples.values()).split()) == set(get_taxonomy(name).names)


@given(st.lists(st.sampled_from(sorted(SPOT_THE_DIFF)), min_size=1, max_size=5))
def test_joined_sentences_give_each_change_once_in_order(sentences):
    stated = list(dict.fromkeys(name for s in sentences for name in SPOT_THE_DIFF[s].split()))
    expected = [name for name in stated if name != "no_change"] or stated
    assert list(get_labeller("spot_the_diff")(". ".join(sentences).upper())) == expected


def test_clevr_sentences_are_labelled_one_by_one():
    caption = "the ball moved. the cube is gone. the block moved"
    assert get_labeller("clevr")(caption) == ("move", "drop")


WORDS = sorted({word for text in (*SPOT_THE_DIFF, *IMAGE_EDITING_REQUEST) for word in text.split()})


@pytest.mark.parametrize("name", NAMES)
@given(st.text() | st.lists(st.sampled_from([*WORDS, "."])).map(" ".join))
def test_any_text_gives_distinct_types_of_the_taxonomy(name, text):
    types = get_labeller(name)(text)
    assert sorted(types) == sorted(set(types) & set(get_taxonomy(name).names))
    assert "no_change" not in types or len(types) == 1


@pytest.mark.parametrize(
    ("caption", "types"),
    [
        (" almost nothing has changed .", ("no_change",)),
        ("The two scenes seem identical.", ("no_change",)),
        ("the road is the same as before and a house is built", ("change",)),
        ("there is no difference. a villa appears", ("change",)),
        (" . ", ()),
    ],
)
def test_the_levir_cc_rules(caption, types):
    assert get_labeller("levir_cc")(caption) == types


def test_the_dubai_cc_rules_know_more_ways_to_deny_a_change():
    label = get_labeller("dubai_cc")
    assert label("All is the same in this area. No change to mention.") == ("no_change",)
    assert label("All the roads in the area are new.") == ("change",)


def run_script(script, dataset, real_data, *flags):
    files = sorted((real_data / ANNOTATIONS[dataset]).glob("*.json"))
    command = [sys.executable, DATA_PREP / script, dataset, *files, *flags]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("dataset", ANNOTATIONS)
def test_the_shipped_maps_are_what_the_rules_give(dataset, real_data, tmp_path):
    run_script("types/build.py", dataset, real_data, f"--folder={tmp_path}")
    shipped = sorted((DATA_PREP / "types").glob(f"{dataset}*.json"))
    assert [path.name for path in shipped] == sorted(path.name for path in tmp_path.iterdir())
    for path in shipped:
        ours, built = (json.loads(each.read_text()) for each in (path, tmp_path / path.name))
        assert built.items() <= ours.items()
        assert ours.keys() == built.keys() | UPSTREAM_ONLY[dataset]


@pytest.mark.parametrize(
    ("name", "dataset", "pair", "typed"),
    [
        ("spot_the_diff", "spot_the_diff", "400", 11_118),
        ("spot_the_diff_multi", "spot_the_diff", "400", 11_118),
        ("image_editing_request", "image_editing_request", "Reddit_1052", 3_921),
    ],
)
def test_the_shipped_maps_can_be_trained_on(name, dataset, pair, typed):
    types = read_type_map(DATA_PREP / "types" / f"{name}.json", get_taxonomy(dataset))
    assert pair in types
    assert len(types) == typed
    assert (max(map(len, types.values())) > 1) == name.endswith("multi")


@pytest.mark.parametrize(
    ("dataset", "agreed"), [("spot_the_diff", "279"), ("image_editing_request", "271")]
)
def test_the_documented_agreement_is_reproduced(dataset, agreed, real_data):
    total = run_script("audit/measure.py", dataset, real_data).splitlines()[-1]
    assert total.split()[:3] == ["all", "300", agreed]
