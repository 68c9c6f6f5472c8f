"""The models that MEDIC attaches to, by the name that `model.backbone` gives.

Where MEDIC attaches is the authors' choice for DIRL, and our inference for SCORER and SMART:

- DIRL and SCORER: MEDIC reads the encoder's two outputs. Its feature is concatenated with them,
  then projected for the decoder.
- SMART: MEDIC reads the two cross-attention outputs, without the summary tokens. Each image's half
  of its feature is pooled by that image's change map, and concatenated with that image's pooled
  features. A zero feature gives plain SMART.

SCORER and SMART depart from their releases as follows. `initializers.py` has the initial weights.

- A step is one mixed batch, where the releases pass over changed and unchanged pairs separately.
- The `steps` schedule falls at 40% and 80% of the run, instead of every 15 epochs.
- Validation decodes greedily, instead of sampling.
- CBR's frozen random weights are the same in every run of one width, and are not checkpointed.
- SCORER's logit scale is clipped where it is used, instead of after each update.
- SMART's contrastive loss covers the whole batch, instead of 64 pairs on each of two GPUs.
- SMART has `model.encoder_layers` relative-position layers, instead of one.
- SMART's part-of-speech tags come from TextBlob's English lexicon, because the release's dictionary
  is unpublished. They ignore context, and most non-English words become nouns.

The official SCORER and SMART train on CLEVR-Change for 10,000 steps of 256 pairs.
"""

from medic_jax.errors import unknown_choice
from medic_jax.models.backbones.aligner import Aligner
from medic_jax.models.backbones.blip2 import Blip2Idc
from medic_jax.models.backbones.dirl import Dirl
from medic_jax.models.backbones.interface import Backbone, Decoding, Encoding, Targets
from medic_jax.models.backbones.scorer import Scorer
from medic_jax.models.backbones.smart import Smart
from medic_jax.models.backbones.smolvlm import SmolVlm
from medic_jax.plugins import Registry

__all__ = ["BACKBONES", "Backbone", "Decoding", "Encoding", "Targets", "get_backbone"]

_BUILT_IN: dict[str, type[Backbone]] = {
    "dirl": Dirl,
    "scorer": Scorer,
    "smart": Smart,
    "blip2idc": Blip2Idc,
    "aligner": Aligner,
    "smolvlm": SmolVlm,
}
BACKBONES = Registry("model.backbone", _BUILT_IN)


def get_backbone(name: str) -> type[Backbone]:
    if name not in BACKBONES:
        raise unknown_choice("model.backbone", name, BACKBONES)
    return BACKBONES[name]
