"""DIRL and DIRL+MEDIC against what the authors' PyTorch code computes from the same weights."""

import dataclasses

import jax
import numpy as np
import pytest
import tiny
from safetensors.numpy import load_file

from medic_jax.config.settings import LossSettings, MedicSettings, ModelSettings
from medic_jax.decoding.generate import generate
from medic_jax.models.captioner import Batch, Objective, build_model
from medic_jax.models.layers import sinusoids
from medic_jax.models.torch_weights import dirl_params
from medic_jax.taxonomy import CLEVR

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


def assert_close(ours, theirs, name=""):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)


def tokens_of(grid):
    return grid.reshape(len(grid), -1, grid.shape[-1])


class Recording:
    """One file of vectors, and our training pass on its weights and inputs."""

    def __init__(self, path):
        self.arrays = load_file(path)
        self.params = dirl_params(self.under("weights/"), GRID)
        settings = dataclasses.replace(SETTINGS, use_medic="medic" in self.params)
        self.model = build_model(settings, LossSettings(), CLEVR, tiny.vocabulary(23))
        inputs = self.under("inputs/")
        types = inputs.get("type_labels", np.zeros(len(inputs["tokens"]), int))
        self.batch = Batch(
            inputs["before"].transpose(0, 2, 3, 1),
            inputs["after"].transpose(0, 2, 3, 1),
            inputs["tokens"],
            np.eye(6, dtype=bool)[types],
        )

        def loss(params):
            result = self.model.apply({"params": params}, self.batch, train=True)
            return Objective.build("dirl", LossSettings())(result.losses), result

        differentiate = jax.jit(jax.value_and_grad(loss, has_aux=True))
        (self.total, self.result), self.gradients = differentiate(self.params)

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


@pytest.fixture(params=["dirl", "dirl_medic"])
def either(request):
    return request.getfixturevalue(request.param)


def test_difference_features(either):
    either.check("diff_before", tokens_of(either.result.encoding.before))
    either.check("diff_after", tokens_of(either.result.encoding.after))


def test_every_loss_term(either):
    ours = {**either.result.losses, "total": either.total}
    assert ours.keys() == either.under("outputs/loss/").keys()
    for name, value in ours.items():
        either.check(f"loss/{name}", value)


def test_every_gradient(either):
    theirs = dirl_params(either.under("outputs/grad/"), GRID)
    jax.tree.map_with_path(
        lambda path, a, b: assert_close(a, b, jax.tree_util.keystr(path)), either.gradients, theirs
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
    feature, routing, readout = dirl_medic.result.medic
    dirl_medic.check("change_logits", routing.change_logits)
    dirl_medic.check("type_logits", routing.type_logits)
    dirl_medic.check("predicted_change", routing.changed.astype(np.int32))
    dirl_medic.check("expert_outputs_sample0", readout.outputs()[:, 0])
    dirl_medic.check("train/medic_feature", tokens_of(feature))
    dirl_medic.check("train/decoder_memory", dirl_medic.result.memory)
    dirl_medic.check("train/logits", dirl_medic.result.decoding.logits)


def test_medic_without_labels(dirl_medic):
    model, batch = dirl_medic.model.bind({"params": dirl_medic.params}), dirl_medic.batch
    memory, medic = model.look(batch.before, batch.after)
    logits = model.backbone.decode(memory, batch.tokens, train=False).logits
    tokens, routing = dirl_medic.generate()
    dirl_medic.check("eval_label_free/medic_feature", tokens_of(medic.feature))
    dirl_medic.check("eval_label_free/logits", logits)
    dirl_medic.check("eval_label_free/greedy_ids", tokens)

    # The authors skip the type router on pairs judged unchanged, and report zeros for them.
    probabilities = np.array(routing.probabilities)
    probabilities[~np.asarray(routing.changed), :-1] = 0
    dirl_medic.check("eval_label_free/type_probs", probabilities)
