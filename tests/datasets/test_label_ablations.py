import pytest

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.ablations import Ablation
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.records import SPLITS, Dataset, Record, Split
from medic_jax.errors import UserError
from medic_jax.text.taxonomy import CLEVR, LEVIR_CC, NO_CHANGE, Taxonomy

SINGLE = [*((name,) for name in CLEVR.names), ()] * 50
SEVERAL = [("color", "add"), ("color",), ("add", "drop", "move"), (NO_CHANGE,)] * 50


def record(*caption_types, id="0"):
    return Record(id, ("a caption",) * len(caption_types), caption_types, "before", "after")


def ablated(types=SINGLE, seed=0, taxonomy=CLEVR, **settings):
    split = Split(tuple(record(each, id=str(row)) for row, each in enumerate(types)), {})
    dataset = Dataset(taxonomy, "clevr", dict.fromkeys(SPLITS, split))
    return Ablation.from_settings(DataSettings(**settings), taxonomy).apply(dataset, seed)


def labels(dataset, split="train"):
    return [pair.labels(dataset.taxonomy) for pair in dataset.splits[split].records]


def altered(dataset, truth=SINGLE):
    return {row: new for row, new in enumerate(labels(dataset)) if set(new) != set(truth[row])}


def test_a_pairs_types_are_those_of_all_its_captions():
    pair = record(("move", "add"), (NO_CHANGE,), ("add",), ())
    assert (pair.type, pair.types) == ("add", ("move", "add"))
    assert pair.labels(CLEVR) == ("add",)
    assert record((NO_CHANGE,), (NO_CHANGE,)).types == (NO_CHANGE,)
    assert record(()).types == record(()).labels(CLEVR) == ()


def test_by_default_nothing_changes():
    dataset = ablated()
    assert (dataset.taxonomy, labels(dataset)) == (CLEVR, SINGLE)


@pytest.mark.parametrize(("share", "count"), [(0.1, 30), (0.4, 120), (1.0, 300)])
def test_noise_makes_exactly_its_share_of_training_labels_wrong(share, count):
    dataset = ablated(label_noise=share)
    wrong = altered(dataset)
    assert len(wrong) == count
    assert all(SINGLE[row] for row in wrong)
    assert set(wrong.values()) == {(name,) for name in CLEVR.names}
    assert labels(dataset, "validation") == labels(dataset, "test") == SINGLE
    assert [pair.types for pair in dataset.splits["train"].records] == SINGLE


def test_the_seed_decides_the_noise_and_more_noise_adds_to_less():
    little = altered(ablated(label_noise=0.1))
    assert little.items() < altered(ablated(label_noise=0.2)).items()
    assert little.keys() != altered(ablated(label_noise=0.1, seed=1)).keys()


def test_noise_swaps_one_of_several_types():
    wrong = altered(ablated(SEVERAL, label_noise=0.5, multi_change=True), SEVERAL)
    assert len(wrong) == 100
    for row, new in wrong.items():
        assert new == (NO_CHANGE,) or (len({*new} ^ {*SEVERAL[row]}), NO_CHANGE in new) == (2, 0)
    two = Taxonomy(("add", "drop"), has_no_change=False)
    full = ablated([two.names] * 20, taxonomy=two, label_noise=1.0, multi_change=True)
    assert set(labels(full)) == {("add",), ("drop",)}


@pytest.mark.parametrize(
    ("spelling", "name"), [("Colour", "color"), ("add", "add"), ("none", NO_CHANGE)]
)
def test_a_type_that_is_left_out_is_only_tested(spelling, name):
    dataset = ablated(leave_out=spelling)
    assert dataset.taxonomy.names == tuple(other for other in CLEVR.names if other != name)
    assert labels(dataset) == labels(dataset, "validation") == [t for t in SINGLE if name not in t]
    assert labels(dataset, "test") == SINGLE


@pytest.mark.parametrize("multi_change", [False, True])
def test_a_pair_is_left_out_for_any_of_its_types(multi_change):
    dataset = ablated(SEVERAL, leave_out="add", multi_change=multi_change)
    assert set(labels(dataset)) == {("color",), (NO_CHANGE,)}


def test_a_reassigned_type_is_shared_among_the_other_changes():
    dataset = ablated(reassign="color")
    moved = altered(dataset)
    assert "color" not in dataset.taxonomy.names
    assert list(moved) == [row for row, types in enumerate(SINGLE) if types == ("color",)]
    assert set(moved.values()) == {("texture",), ("add",), ("drop",), ("move",)}
    assert moved == altered(ablated(reassign="color")) != altered(ablated(reassign="color", seed=1))
    assert labels(dataset, "test") == SINGLE


def test_the_target_of_a_reassignment_can_be_named():
    assert set(altered(ablated(reassign="color:material")).values()) == {("texture",)}
    for target, expected in [
        ("move", [("add", "move"), ("move",)]),
        ("add", [("add",), ("add",)]),
        (NO_CHANGE, [("add",), (NO_CHANGE,)]),
    ]:
        dataset = ablated(SEVERAL, reassign=f"color:{target}", multi_change=True)
        assert labels(dataset)[:4] == [*expected, *SEVERAL[2:4]]


def test_together_they_give_only_labels_that_the_model_has():
    dataset = ablated(leave_out="add", reassign="color", label_noise=0.5)
    assert {name for types in labels(dataset) for name in types} == {*dataset.taxonomy.names}
    assert dataset.taxonomy == Taxonomy(("texture", "drop", "move"), asymmetric=("drop",))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"leave_out": "moved"}, "data.leave_out: Unknown change type 'moved'. Did you mean"),
        ({"reassign": "color:"}, "data.reassign: Unknown change type ''"),
        ({"reassign": "color:color"}, "cannot send pairs to color"),
        ({"reassign": "color:add", "leave_out": "add"}, "cannot send pairs to add"),
        ({"reassign": "add", "leave_out": "Add"}, "both name add"),
        ({"leave_out": "change", "taxonomy": LEVIR_CC}, "the only type of change"),
        ({"reassign": "change", "taxonomy": LEVIR_CC}, "the only type of change"),
        ({"leave_out": "none", "label_noise": 0.1, "taxonomy": LEVIR_CC}, "needs a wrong type"),
        ({"leave_out": "add", "types": [("add",)]}, "nothing to train on"),
        ({"label_noise": 0.1, "types": [()]}, "no training pair has a type"),
    ],
)
def test_impossible_choices(arguments, message):
    with pytest.raises(UserError, match=message):
        ablated(**arguments)


def test_a_wrong_name_is_refused_before_anything_is_prepared():
    with pytest.raises(UserError, match="Unknown change type 'size'"):
        get_builder(DataSettings(leave_out="size"))


@pytest.mark.parametrize(
    "settings",
    [{"label_noise": 0.2}, {"leave_out": "add"}, {"reassign": "add"}, {"multi_change": True}],
)
def test_labels_do_not_decide_where_a_dataset_is_prepared(settings):
    assert get_builder(DataSettings(**settings)).data_dir == get_builder(DataSettings()).data_dir
