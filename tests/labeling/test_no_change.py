import pytest

from medic_jax.labeling.no_change import states_change
from medic_jax.labeling.rules import get_labeller

UNCHANGED = [
    "The two images are identical.",
    "No changes are visible between the two images.",
    "There is no significant difference between the before and after pictures.",
    "There's no change.",
    "nothing changed",
    "Nothing in the scene appears to have changed.",
    "Both photos look exactly the same.",
    "The scene hasn't changed at all.",
    "I don't see any differences.",
    "The images show no noticeable changes. The scene remains unchanged.",
    "The area is unchanged.",
    "The whole site looks the same as before.",
    "Nothing has changed in this region. No changes have taken place on the site.",
    "There are no differences between the two screenshots.",
    "The landscape has not changed at all.",
    "All is the same.",
]
CHANGED = [
    "The two images are not identical.",
    "The two images are identical except for a new road.",
    "There is no change to the road, but a house appears.",
    "Two identical houses are built.",
    "There is no house any more.",
    "Nothing remains of the forest.",
    "The scene has changed.",
    "The area has changed.",
    "The parking area is unchanged.",
    "The area is unchanged except for a new road.",
]


@pytest.mark.parametrize("rules", ["levir_cc", "clevr", "spot_the_diff"])
def test_the_ways_of_saying_that_nothing_changed(rules):
    labels = {caption: get_labeller(rules)(caption) for caption in UNCHANGED}
    assert labels == dict.fromkeys(UNCHANGED, ("no_change",))


@pytest.mark.parametrize("caption", CHANGED)
def test_a_sentence_that_says_more_is_not_one_of_them(caption):
    assert get_labeller("levir_cc")(caption) == ("change",)
    assert get_labeller("clevr")(caption) != ("no_change",)


def test_a_model_without_rules_knows_them_and_a_stored_run_keeps_its_labels():
    assert [states_change(caption) for caption in UNCHANGED] == [False] * len(UNCHANGED)
    assert get_labeller("levir_cc", version=3)("The area is unchanged.") == ("change",)
