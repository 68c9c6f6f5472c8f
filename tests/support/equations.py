"""Equations S.1 to S.11, written out with loops in NumPy, and inputs to try MEDIC on."""

import itertools

import jax
import numpy as np

from medic_jax.config.settings import MedicSettings
from medic_jax.text.taxonomy import CLEVR
from tests.support import tiny

# Margins below every cosine's likely value, so that both disentangle terms are active.
SETTINGS = MedicSettings(slots=7, router_width=5, intra_margin=-0.3, inter_margin=-0.5)
SHAPE = (12, 2, 3, 4)


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))


def mean(values):
    return np.mean(values) if len(values) else 0.0


def convolve(grid, layer):
    padded = np.pad(grid, ((1, 1), (1, 1), (0, 0)))
    cells = [
        np.tensordot(padded[i : i + 3, j : j + 3], layer["kernel"], 3) + layer["bias"]
        for i, j in np.ndindex(grid.shape[:2])
    ]
    return np.reshape(cells, (*grid.shape[:2], -1))


def route(paired, router):
    hidden = np.maximum(convolve(paired, router["hidden"]), 0)
    return softmax(convolve(hidden, router["logits"]).mean((0, 1)))


def expert(paired, experts, t):
    outputs = []
    for token in paired.reshape(-1, paired.shape[-1]):
        similarity = np.array([cosine(token, key) for key in experts["keys"][t]])  # S.4
        address = softmax(similarity / SETTINGS.temperature)  # S.5
        outputs.append(address @ experts["values"][t])  # S.6
    return np.array(outputs)


def paper(params, before, after, types):
    """The features, the change decisions and the losses, for the six CLEVR types."""
    features, decisions, change, kind, symmetric, asymmetric, pooled = [], [], [], [], [], [], {}
    for first, second, t in zip(before.astype(float), after.astype(float), types, strict=True):
        paired, reverse = np.concatenate([first, second], -1), np.concatenate([second, first], -1)
        p_change, p_type = (route(paired, params["router"][s]) for s in ("change", "type"))
        outputs = [expert(paired, params["experts"], index) for index in range(6)]
        decisions.append(p_change[1] > p_change[0])
        mixed = sum(p_type[index] * outputs[index] for index in range(5))
        features.append(mixed if decisions[-1] else outputs[5])  # S.7
        if t < 0:
            continue
        change.append(-np.log(p_change[int(t != 5)]))  # S.1
        if t != 5:
            kind.append(-np.log(p_type[t]))  # S.2
        agreement = np.mean(list(map(cosine, outputs[t], expert(reverse, params["experts"], t))))
        if CLEVR.names[t] in ("add", "drop"):  # S.8
            asymmetric.append(1 + agreement)
        else:
            symmetric.append(1 - agreement)
        pooled.setdefault(t, []).append(outputs[t].mean(0))

    def excess(s, t, margin):
        return max(0, cosine(np.mean(pooled[s], 0), np.mean(pooled[t], 0)) - margin) ** 2

    changes = [t for t in pooled if t != 5]
    intra = mean(
        [excess(s, t, SETTINGS.intra_margin) for s, t in itertools.combinations(changes, 2)]
    )
    inter = mean([excess(t, 5, SETTINGS.inter_margin) for t in changes if 5 in pooled])
    losses = {
        "change": mean(change),
        "type": mean(kind),
        "consistency": mean(symmetric) + mean(asymmetric),
        "disentangle_intra": intra,  # S.9
        "disentangle_inter": inter,  # S.10
        "disentangle": intra + inter,  # S.11
    }
    return np.array(features), np.array(decisions), losses


def inputs(medic, seed=0):
    before, after = np.random.default_rng(seed).normal(size=(2, *SHAPE)).astype(np.float32)
    shapes = jax.eval_shape(medic.init, jax.random.key(0), before, after)
    params = tiny.random_like(shapes["params"], seed)
    if medic.taxonomy.has_no_change:  # Shift the threshold so that both branches are taken.
        logits = medic.apply({"params": params}, before, after).routing.change_logits
        params["router"]["change"]["logits"]["bias"][0] += np.median(np.diff(logits))
    return params, before, after


def one_hot(types, count=6):
    return np.array(types)[:, None] == np.arange(count)[None]


@jax.jit(static_argnums=0)
def supervise(medic, params, before, after, labels):
    """The output, the losses, and the gradient of everything that training differentiates."""

    def total(params, before):
        output, losses = medic.apply({"params": params}, before, after, labels, method="supervise")
        return sum(losses.values()) + output.feature.mean(), (output, losses)

    gradients, (output, losses) = jax.grad(total, (0, 1), has_aux=True)(params, before)
    return output, losses, gradients
