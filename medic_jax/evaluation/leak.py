"""An audit of the authors' evaluation, which reads each pair's true change label.

Their code zeroes the MEDIC feature wherever the change router contradicts that label, which tells
the decoder that the router is wrong. Here no model is given a label. Each pair is captioned with
and without the feature, and its label then picks one of the two captions.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from medic_jax.config.settings import ModelSettings
from medic_jax.errors import UserError
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy

WARNING = (
    "USES TEST LABELS. This audit gives the model each pair's true change label, as the authors' "
    "code does. Do not report it as the model's score."
)


def check_auditable(model: ModelSettings, taxonomy: Taxonomy) -> None:
    two_stages = model.has_experts and model.medic.routing == "two_stage"
    if not (two_stages and taxonomy.has_no_change):
        raise UserError(
            "The label leaks through MEDIC's change router and experts, and this model lacks them."
        )
    if model.medic.experts not in ("memory", "mlp"):  # `silenced` knows only their parameters.
        raise UserError("The audit needs a run whose model.medic.experts is memory or mlp.")
    if model.recipe != "released":
        raise UserError(
            "Only a model trained as the authors' code trains has learnt to read the label. "
            "Audit an imported checkpoint, or a run with --config.model.recipe=released."
        )


def silenced(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the same weights with the experts' values zeroed, which zeroes the MEDIC feature."""
    params, medic = variables["params"], variables["params"]["medic"]
    experts = {k: 0 * x if k.startswith("value") else x for k, x in medic["experts"].items()}
    return {**variables, "params": {**params, "medic": {**medic, "experts": experts}}}


def caption_with_labels(
    caption: Callable[[Mapping[str, Any]], CaptionedSplit], variables: Mapping[str, Any]
) -> CaptionedSplit:
    """Reproduces the authors' leaked captions, given a label-free `caption(variables)`."""
    plain, zeroed = caption(variables), caption(silenced(variables))
    predictions = [
        other if types and own.changed != (NO_CHANGE not in types) else own
        for own, other, types in zip(
            plain.predictions, zeroed.predictions, plain.truth, strict=True
        )
    ]
    return dataclasses.replace(plain, predictions=predictions, uses_labels=True)
