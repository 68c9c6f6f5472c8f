"""A new type of change for a trained model."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from PIL import Image

from medic_jax.commands import train
from medic_jax.config.flags import load_config
from medic_jax.config.settings import OptimizerSettings
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.datasets.records import SPLITS, Dataset, Record, Split
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.io import files
from medic_jax.models.captioner import build_model
from medic_jax.models.parameters import count_parameters, param_shapes
from medic_jax.storage.checkpoints import Checkpoints
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.storage.trained_pairs import record_trained_pairs
from medic_jax.text.taxonomy import CLEVR, UNTYPED, Taxonomy
from medic_jax.text.vocabulary import Vocabulary
from medic_jax.training.initial_model import InitialModel
from medic_jax.training.optimizer import build_optimizer, only_where
from medic_jax.training.state import TrainState
from medic_jax.vision.extractor import Extractor
from tests.support import tiny
from tests.support.cli import SMOKE, medic, refusal
from tests.support.paths import SMOKE_CONFIG

NO_ADD = Taxonomy(("color", "texture", "drop", "move"), ("drop",))
OLD = dataclasses.replace(tiny.SPEC, taxonomy=NO_ADD, vocabulary=Vocabulary(("b", "e")))
OLD_EXPERTS = [0, 1, 3, 4, 5]


def smoke_settings(*overrides):
    flags = [f"--config.{text}" for text in overrides]
    return resolve(load_config(SMOKE_CONFIG, flags))


def random_params(settings, spec, seed):
    model = build_model(settings.model, settings.loss, spec.taxonomy, spec.vocabulary)
    return tiny.random_like(param_shapes(model, spec, model.load_frozen()), seed, scale=0.1)


def initial(freeze, old=OLD, same_data=False):
    settings = smoke_settings("train.start_from=old", f"train.freeze={freeze}")
    return InitialModel(settings.train, settings.model, old, {}, same_data)


def grown(freeze, *overrides, old=OLD):
    settings = smoke_settings("train.start_from=old", f"train.freeze={freeze}", *overrides)
    ancestor = InitialModel(settings.train, settings.model, old, random_params(settings, old, 0))
    spec = ancestor.grow(tiny.SPEC)
    return ancestor, spec, ancestor.graft(random_params(settings, spec, 1), spec.taxonomy)


@pytest.mark.parametrize(
    ("routing", "classes"), [("two_stage", [0, 1, 3, 4]), ("one_stage", OLD_EXPERTS)]
)
def test_old_weights_keep_their_meaning(routing, classes):
    ancestor, spec, params = grown("old", f"model.medic.routing={routing}")
    assert (spec.taxonomy, spec.vocabulary.words) == (CLEVR, ("b", "e", "a", "c", "d"))
    old, new = (flatten_dict(tree, sep="/") for tree in (ancestor.params, params))
    for name, array in new.items():
        if name.startswith("medic/experts"):
            array = array[OLD_EXPERTS]
        elif name.startswith("medic/router/type/logits"):
            array = array[..., classes]
        elif name.startswith("backbone/logits"):
            array = array[..., :6]
        elif name == "backbone/words":
            array = array[:6]
        np.testing.assert_array_equal(array, old[name], err_msg=name, strict=True)


def test_a_second_type_of_change_brings_the_type_router():
    ancestor, _, params = grown("old", old=dataclasses.replace(OLD, taxonomy=Taxonomy(("move",))))
    assert set(params["medic"]["router"]) - set(ancestor.params["medic"]["router"]) == {"type"}


@pytest.mark.parametrize("freeze", ["old", "old_experts"])
def test_what_moves_under_weight_decay(freeze):
    ancestor, spec, params = grown(freeze)
    adam = OptimizerSettings(learning_rate=0.1, schedule="constant", weight_decay=0.5)
    optimizer = only_where(ancestor.trainable(params, spec.taxonomy), build_optimizer(adam, 1))
    gradients = jax.tree.map(np.ones_like, params)
    updates, _ = jax.jit(lambda p: optimizer.update(gradients, optimizer.init(p), p))(params)
    for name, update in flatten_dict(updates, sep="/").items():
        expected = np.full(update.shape, freeze == "old_experts" or "router" in name)
        if name.startswith("medic/experts"):
            expected[:] = False
            expected[2] = True
        elif name.startswith("backbone/logits"):
            expected[..., 6:] = True
        elif name == "backbone/words":
            expected[6:] = True
        np.testing.assert_array_equal(update != 0, expected, err_msg=name)


@pytest.mark.parametrize("freeze", ["old", "old_experts", "nothing"])
def test_a_frozen_decoder_is_pointed_out(freeze, caplog):
    caplog.set_level("INFO", "medic_jax")
    initial(freeze).grow(tiny.SPEC)
    assert ("set train.freeze=old_experts" in caplog.text) == (freeze == "old")


def test_an_expert_is_a_fifth_of_a_million_parameters():
    wide = ("model.width=512", "model.medic.slots=100")
    ancestor, _, params = grown("old", *wide)
    sizes = [count_parameters(tree["medic"]["experts"]) for tree in (params, ancestor.params)]
    assert sizes[0] - sizes[1] == 204_800


def test_data_with_nothing_new_or_other_features_is_refused():
    ancestor = initial("old")
    with pytest.raises(UserError, match="no type that is new"):
        ancestor.grow(OLD)
    with pytest.raises(UserError, match="other features"):
        ancestor.grow(dataclasses.replace(tiny.SPEC, extractor={"architecture": "resnet50"}))


def test_old_experts_needs_no_new_type_but_other_data():
    assert initial("old_experts").grow(OLD).taxonomy == NO_ADD
    with pytest.raises(UserError, match=r"no type that is new.*--fine_tune"):
        initial("old_experts", same_data=True).grow(OLD)


@pytest.mark.parametrize("backbone", ["scorer", "smart"])
def test_other_backbones_grow_by_the_new_words_and_type_alone(backbone):
    ancestor, spec, params = grown("old", f"model.backbone={backbone}")
    masks = ancestor.trainable(params, spec.taxonomy)
    free = jax.tree.map(lambda mask, x: np.broadcast_to(mask, x.shape).sum(), masks, params)
    for part in (lambda tree: tree["backbone"], lambda tree: tree["medic"]["experts"]):
        added = count_parameters(part(params)) - count_parameters(part(ancestor.params))
        assert sum(jax.tree.leaves(part(free))) == added > 0


def test_untyped_pairs_and_single_changes_never_alter_the_taxonomy():
    def grow(freeze, old, taxonomy):
        return initial(freeze, old).grow(dataclasses.replace(OLD, taxonomy=taxonomy))

    assert grow("nothing", OLD, UNTYPED).taxonomy == NO_ADD
    with pytest.raises(UserError, match="pairs of one type, or of none"):
        grow("old", OLD, UNTYPED)
    several = dataclasses.replace(OLD, taxonomy=dataclasses.replace(NO_ADD, multi_change=True))
    with pytest.raises(UserError, match=r"Set data\.multi_change=True"):
        grow("old", several, CLEVR)


def test_scoring_on_an_ancestors_training_pairs_is_pointed_out(tmp_path, caplog):
    def record(folder, start_from="", **splits):
        pairs = {
            name: Split(tuple(Record(x, (), (), x, x) for x in splits.get(name, "")), {})
            for name in SPLITS
        }
        record_trained_pairs(RunFolder(tmp_path / folder), Dataset(CLEVR, "", pairs), start_from)

    record("first", train="abc", test="d")
    record("second", str(tmp_path / "first"), train="e", test="d")
    assert not caplog.text
    record("third", str(tmp_path / "second"), train="c", test="ade")
    assert "2 of the 3 test pairs were training pairs" in caplog.text


@pytest.fixture(scope="module")
def without_add(tmp_path_factory):
    """A run of the smoke config that left a type out. Its weights are random."""
    run, settings = RunFolder(tmp_path_factory.mktemp("old")), smoke_settings("data.leave_out=add")
    extractor = Extractor("resnet18", "random", settings.features.image_size)
    spec = dataclasses.replace(
        OLD, max_length=24, feature_shape=extractor.feature_shape, extractor=extractor.identity
    )
    files.write_json(run.config, {"format_version": 1, "config": dataclasses.asdict(settings)})
    files.write_json(run.model, {"format_version": 1, **spec.to_json()})
    params = random_params(settings, spec, 0)
    with Checkpoints(run.checkpoints) as checkpoints:
        checkpoints.save(TrainState(np.int32(40), params, {"count": np.zeros(1)}), 1.0)
    return run.path, params


@pytest.mark.slow
def test_the_command_leaves_the_old_experts_bit_identical(without_add, tmp_path):
    path, old = without_add
    short = ["--config.train.steps=10", "--config.optimizer.weight_decay=0.1"]
    results = medic("extend", f"--model={path}", *short, "--config.train.freeze=old", "--json").json
    extended = path.with_name(f"{path.name}_extended")
    assert results == json.loads((extended / "results.json").read_text())
    assert results["test"]["routing"]["confusion"]["types"] == list(CLEVR.names)

    new = jax.device_get(TrainedModel.load(extended).params)
    for name, array in old["medic"]["experts"].items():
        assert new["medic"]["experts"][name][OLD_EXPERTS].tobytes() == array.tobytes()
    jax.tree.map(
        np.testing.assert_array_equal, new["backbone"]["encoder_0"], old["backbone"]["encoder_0"]
    )
    routers = [tree["medic"]["router"]["change"]["hidden"]["kernel"] for tree in (new, old)]
    assert not np.array_equal(*routers)

    again = "extend", f"--model={shutil.copytree(path, tmp_path / 'moved')}", *short
    assert medic(*again, f"--workdir={extended}", "--json").json == results
    with Checkpoints(RunFolder(tmp_path / "moved").checkpoints) as checkpoints:
        other = jax.tree.map(np.negative, old)
        checkpoints.save(TrainState(np.int32(50), other, {"count": np.zeros(1)}), 2.0)
    assert "started from other weights" in refusal(*again, f"--workdir={extended}")


@pytest.fixture
def planned(without_add, tmp_path, monkeypatch):
    """Gives the settings that `extend` would train with."""
    seen = []
    monkeypatch.setattr(train, "run_and_print", lambda settings, *_, **__: seen.append(settings))

    def plan(*flags):
        model, workdir = f"--model={without_add[0]}", f"--workdir={tmp_path / 'run'}"
        medic("extend", model, workdir, *flags, status=None)
        return seen[-1]

    return plan


def store(folder, config, without_add):
    """Makes `folder` a run with a checkpoint, whose stored settings are `config`."""
    files.write_json(RunFolder(folder).config, {"format_version": 1, "config": config})
    RunFolder(folder).checkpoints.symlink_to(RunFolder(without_add[0]).checkpoints)


def test_a_new_extension_trains_the_decoder_and_an_old_one_stays_frozen(
    planned, without_add, tmp_path
):
    assert planned().train.freeze == "old_experts"
    assert planned("--fine_tune").train.freeze == "nothing"
    made = planned("--config.train.freeze=old")
    store(tmp_path / "run", dataclasses.asdict(made), without_add)
    assert planned() == made


@pytest.mark.parametrize("from_file", [False, True])
def test_remove_is_drop_except_in_a_run_that_began_with_both(
    planned, without_add, tmp_path, from_file
):
    kinds = dict(enumerate(["Removed", "colour change", "lit", "same"] * 3))
    rows = ["id,before,after,caption,type"]
    for number, kind in kinds.items():
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
        rows.append(f"{number},{number}.png,{number}.png,a thing,{'' if from_file else kind}")
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    flags = ["--config=custom", f"--config.data.source={tmp_path / 'pairs.csv'}"]
    if from_file:
        files.write_json(tmp_path / "types.json", kinds)
        flags.append(f"--config.data.types={tmp_path / 'types.json'}")

    settings = planned(*flags, "--config.data.custom.asymmetric=removed")
    dataset = load_dataset(get_builder(settings.data))
    assert dataset.taxonomy == Taxonomy(("color", "drop", "lit"), ("drop",))
    types = {r.id: r.type for split in dataset.splits.values() for r in split.records}
    assert [types[id] for id in "0123"] == ["drop", "color", "lit", "no_change"]

    earlier = dataclasses.asdict(settings)
    del earlier["data"]["custom"]["rename"]
    store(tmp_path / "run", earlier, without_add)
    assert "removed" in get_builder(planned(*flags).data).taxonomy.names


def test_a_setting_that_shapes_no_weight_may_differ(planned):
    settings = planned("--config.model.fused_attention=True", "--config.model.dropout=0.3")
    assert InitialModel.load(settings).spec.taxonomy == NO_ADD


def test_the_command_refuses_mistakes(without_add, tmp_path):
    model = f"--model={without_add[0]}"
    assert "--model" in refusal("extend")
    assert "is not a run" in refusal("extend", f"--model={tmp_path}")
    assert "new run" in refusal("extend", model, f"--workdir={without_add[0]}")
    assert "either it" in refusal("extend", model, "--fine_tune", "--config.train.freeze=old")
    wider = ["--config.model.width=32", f"--workdir={tmp_path}"]
    assert "model.width was 16" in refusal("extend", model, SMOKE, *wider)
