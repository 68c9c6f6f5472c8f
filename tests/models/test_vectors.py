"""The models against what the authors' PyTorch code computes from the same weights."""

import dataclasses
import types

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from medic_jax.config.settings import LossSettings, MedicSettings, ModelSettings
from medic_jax.datasets.records import Record
from medic_jax.decoding.generate import generate
from medic_jax.evaluation import leak
from medic_jax.evaluation.splits import caption_split
from medic_jax.importing.name_maps import dirl_params, scorer_params, smart_params
from medic_jax.importing.name_maps.common import linear
from medic_jax.models.backbones.backward_reasoning import imagine_after, resemblance
from medic_jax.models.backbones.relative_attention import axis_buckets
from medic_jax.models.captioner import Batch, build_model, with_coordinates
from medic_jax.models.fast import FAST
from medic_jax.models.layers.attention import sinusoids
from medic_jax.models.spec import ModelSpec
from medic_jax.text.parts_of_speech import TAG_GROUPS
from medic_jax.text.taxonomy import CLEVR
from medic_jax.training.objective import Objective
from tests.support import tiny

GRID = (4, 4)
SETTINGS = ModelSettings(
    recipe="released",
    width=32,
    heads=4,
    encoder_layers=2,
    decoder_layers=2,
    word_width=18,
    dropout=0.0,
    coordinates=False,
    dtype="float32",
    medic=MedicSettings(router_width=24),
)


def cbr_weights(weights):
    """Builds SCORER's `frozen` collection from the `cbr.*` weights, which checkpoints lack."""
    cbr = {
        "join": linear(weights, "cbr.conv1"),
        "attention_in": {"kernel": weights["cbr.mh_att.in_proj_weight"].T},
        "attention_out": {"kernel": weights["cbr.mh_att.out_proj.weight"].T},
        "imagine": linear(weights, "cbr.conv2.0"),
        "query": linear(weights, "cbr.contra.query"),
        "key": linear(weights, "cbr.contra.key"),
        "log_scale": weights["cbr.contra.logit_scale"],
    }
    return {"backbone": {"cbr": cbr}}


def assert_close(ours, theirs, name=""):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)


def tokens_of(grid):
    return grid.reshape(len(grid), -1, grid.shape[-1])


def is_encoder_stage(module, method):
    return method == "__call__" and module.name in ("encoder_0", "comparison")


class Recording:
    """One file of vectors, and our training pass on its weights and inputs."""

    def __init__(self, path, backbone="dirl", convert=dirl_params, **changes):
        self.arrays, self.convert = load_file(path), convert
        self.params = convert(self.under("weights/"), GRID)
        frozen = {"frozen": cbr_weights(self.under("weights/"))} if backbone == "scorer" else {}
        self.variables = {"params": self.params, **frozen}
        settings = dataclasses.replace(
            SETTINGS, backbone=backbone, use_medic="medic" in self.params, **changes
        )
        inputs = self.under("inputs/")
        tags = tuple(TAG_GROUPS[index - 4][0] for index in inputs.get("pos_of_word", [])[4:])
        vocabulary = dataclasses.replace(tiny.vocabulary(23), tags=tags)
        self.model = build_model(settings, LossSettings(), CLEVR, vocabulary)
        labels = inputs.get("type_labels", np.zeros(len(inputs["tokens"]), int))
        self.batch = Batch(
            inputs["before"].transpose(0, 2, 3, 1),
            inputs["after"].transpose(0, 2, 3, 1),
            inputs["tokens"],
            np.eye(6, dtype=bool)[labels],
        )

        def loss(variables):
            result, captured = self.model.apply(
                variables, self.batch, train=True, capture_intermediates=is_encoder_stage
            )
            return Objective.build(backbone, LossSettings())(result.losses), (result, captured)

        differentiate = jax.jit(jax.value_and_grad(loss, has_aux=True))
        (self.total, (self.result, self.captured)), self.gradients = differentiate(self.variables)

    def output_of(self, name):
        return self.captured["intermediates"]["backbone"][name]["__call__"][0]

    def under(self, prefix):
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def check(self, name, ours):
        assert_close(ours, self.arrays[f"outputs/{name}"], name)

    def generate(self):
        return generate(self.model, {"params": self.params}, *self.batch[:2], length=10)


@pytest.fixture(scope="module")
def dirl(vectors):
    return Recording(vectors / "dirl.safetensors")


@pytest.fixture(scope="module")
def dirl_medic(vectors):
    return Recording(vectors / "dirl_medic.safetensors")


@pytest.fixture(scope="module")
def scorer(vectors):
    return Recording(vectors / "scorer.safetensors", "scorer", scorer_params, coordinates=True)


@pytest.fixture(scope="module")
def smart(vectors):
    path = vectors / "smart.safetensors"
    return Recording(path, "smart", smart_params, coordinates=True, encoder_layers=1)


@pytest.fixture(params=["dirl", "dirl_medic", "scorer", "smart"])
def recording(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("recording", ["dirl", "dirl_medic", "scorer"], indirect=True)
def test_difference_features(recording):
    recording.check("diff_before", tokens_of(recording.result.encoding.before))
    recording.check("diff_after", tokens_of(recording.result.encoding.after))


def test_every_loss_term(recording):
    ours = {**recording.result.losses, "total": recording.total}
    assert ours.keys() == recording.under("outputs/loss/").keys()
    for name, value in ours.items():
        recording.check(f"loss/{name}", value)


def test_every_gradient(recording):
    # PyTorch records none for a parameter that no loss uses.
    recorded = jax.tree.map(np.zeros_like, recording.under("weights/")) | recording.under(
        "outputs/grad/"
    )
    theirs = {"params": recording.convert(recorded, GRID)}
    if "frozen" in recording.variables:
        theirs["frozen"] = cbr_weights(recorded)
    jax.tree.map_with_path(
        lambda path, a, b: assert_close(a, b, jax.tree_util.keystr(path)),
        recording.gradients,
        theirs,
    )


def test_sinusoids(dirl):
    table = dirl.arrays["weights/decoder.core.position_enc.pe"]
    assert_close(sinusoids(np.arange(10), 18), table)


def test_dirl_decoder(dirl):
    dirl.check("decoder_memory", dirl.result.memory)
    dirl.check("cross_attention", dirl.result.decoding.attention)
    dirl.check("logits", dirl.result.decoding.logits)
    dirl.check("greedy_ids", dirl.generate().tokens)


def test_medic_in_training(dirl_medic):
    mixture, routing, readout = dirl_medic.result.medic
    dirl_medic.check("change_logits", routing.change_logits)
    dirl_medic.check("type_logits", routing.type_logits)
    dirl_medic.check("predicted_change", routing.changed.astype(np.int32))
    dirl_medic.check("expert_outputs_sample0", readout.outputs()[:, 0])
    dirl_medic.check("train/medic_feature", tokens_of(mixture.dense()))
    dirl_medic.check("train/decoder_memory", dirl_medic.result.memory)
    dirl_medic.check("train/logits", dirl_medic.result.decoding.logits)


def test_medic_without_labels(dirl_medic):
    model, batch = dirl_medic.model.bind({"params": dirl_medic.params}), dirl_medic.batch
    memory, medic = model.encode_pair(batch.before, batch.after)
    logits = model.backbone.decode(memory, batch.tokens, train=False).logits
    tokens, routing = dirl_medic.generate()
    dirl_medic.check("eval_label_free/medic_feature", tokens_of(medic.feature))
    dirl_medic.check("eval_label_free/logits", logits)
    dirl_medic.check("eval_label_free/greedy_ids", tokens)

    # The authors skip the type router on pairs judged unchanged, and report zeros for them.
    probabilities = np.array(routing.probabilities)
    probabilities[~np.asarray(routing.changed), :-1] = 0
    dirl_medic.check("eval_label_free/type_probs", probabilities)


def test_the_audit_says_what_the_authors_code_says_with_labels(dirl_medic):
    model, batch, variables = dirl_medic.model, dirl_medic.batch, dirl_medic.variables
    grids, words = np.concatenate(batch[:2]), model.backbone.vocabulary
    features = types.SimpleNamespace(read=lambda rows: grids[list(map(int, rows))])
    records = [
        Record(str(row), ("",), ((CLEVR.names[label],),), str(row), str(row + 12))
        for row, label in enumerate(batch.labels.argmax(-1))
    ]
    spec = ModelSpec(words, CLEVR, "", 10, grids.shape[1:], {})
    audit = leak.caption_with_labels(
        lambda weights: caption_split(model, weights, spec, records, features, batch_size=12),
        variables,
    )
    leaked, free = (
        list(map(words.decode, dirl_medic.arrays[f"outputs/{mode}/greedy_ids"].tolist()))
        for mode in ("eval", "eval_label_free")
    )
    assert [prediction.caption for prediction in audit.predictions] == leaked != free

    silenced = model.bind(leak.silenced(variables))
    logits = silenced.backbone.decode(
        silenced.encode_pair(*batch[:2])[0], batch.tokens, train=False
    ).logits
    assert_close(logits[4:6], dirl_medic.arrays["outputs/eval/logits"][4:6])


@pytest.mark.parametrize("recording", ["scorer", "smart"], indirect=True)
def test_shared_decoder(recording):
    recording.check("decoder_memory", recording.result.memory)
    recording.check("decoder_states", recording.result.decoding.extras.states)
    recording.check("logits", recording.result.decoding.logits)
    recording.check("greedy_ids", recording.generate().tokens)


def test_scorer_stages(scorer):
    embedded, last_inputs = scorer.result.encoding.extras
    states, mask = scorer.arrays["outputs/decoder_states"], scorer.arrays["inputs/mask"]

    @jax.jit
    def stages(variables):
        cbr, layer = variables["frozen"]["backbone"]["cbr"], scorer.model.bind(variables)
        forward, backward = layer.backbone.encoder[-1].similarities(last_inputs)
        imagined = imagine_after(
            FAST, cbr, embedded[:, 0], (states * mask[..., None]).mean(1), heads=4
        )
        return {
            "before_with_coords": with_coordinates(scorer.batch.before).transpose(0, 3, 1, 2),
            "embedded_before": embedded[:, 0],
            "embedded_after": embedded[:, 1],
            "similarity_before_after": forward,
            "similarity_after_before": backward,
            "cbr_imagined_after": imagined,
            "cbr_similarity": resemblance(FAST, cbr, imagined, embedded[:, 1]),
        }

    for name, ours in stages(scorer.variables).items():
        scorer.check(name, ours)


def test_smart_stages(smart):
    maps = np.reshape(smart.result.encoding.extras.maps, (4, 2, 1, 6, 6))
    for index, image in enumerate(["before", "after"]):
        smart.check(f"self_{image}", tokens_of(smart.output_of("encoder_0")[:, index]))
        smart.check(f"cross_{image}", smart.output_of("comparison")[:, index])
        smart.check(f"attention_{image}", maps[:, index])
    smart.check("pos_logits", smart.result.decoding.extras.class_logits)

    along = axis_buckets(14)
    buckets = 7 * along[:, None, :, None] + along[None, :, None, :]
    smart.check("buckets_14x14", buckets.reshape(196, 196).astype(np.uint8))
