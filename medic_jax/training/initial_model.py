"""The model that `train.start_from` names: how it gains types and words, and what is frozen."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from medic_jax.config.checks import differences, flatten
from medic_jax.config.settings import ModelSettings, Role, Settings, TrainSettings
from medic_jax.errors import UserError
from medic_jax.io.files import fingerprint
from medic_jax.models.backbones import get_backbone
from medic_jax.models.spec import ModelSpec
from medic_jax.models.statistics import STATISTICS
from medic_jax.storage.trained_model import MovedFiles, TrainedModel
from medic_jax.text.taxonomy import UNTYPED, Taxonomy
from medic_jax.text.vocabulary import Tokenizer, Vocabulary

logger = logging.getLogger(__name__)

Key = tuple[str, ...]

_FINE_TUNE = "To train all of it further, use `extend --fine_tune` or train.freeze=nothing."
_EXPERTS, _ROUTER = ("medic", "experts"), ("medic", "router")
_TYPE_LOGITS = (*_ROUTER, "type", "logits")


@dataclasses.dataclass(frozen=True)
class InitialModel:
    """A trained model, and the settings of the run that starts from it (appendix 0.K).

    Attributes:
        same_data: Whether that run has the `data` settings that the model was trained with.
    """

    train: TrainSettings
    model: ModelSettings
    spec: ModelSpec
    params: Any
    same_data: bool = False

    @classmethod
    def load(cls, settings: Settings) -> "InitialModel":
        path = Path(settings.train.start_from)
        # The backbone's frozen weights may have moved since. Loading checks that they are the same.
        own_weights = get_backbone(settings.model.backbone).weights_setting
        moved = MovedFiles(weights=flatten(settings)[own_weights or "features.weights"])
        trained = TrainedModel.load(path, moved)
        free = Role.TUNABLE, Role.INCIDENTAL, Role.WEIGHTS
        changed = differences(trained.settings, settings, *free)
        if lines := [line for key, line in changed.items() if key.startswith("model.")]:
            raise UserError(f"{path} holds another model:{''.join(lines)}\nUse its settings.")
        model = settings.model
        if settings.train.freeze != "nothing" and not (model.has_experts and model.routes_by_type):
            raise UserError(
                f"{path} has no expert for each type, so none can be added. {_FINE_TUNE}"
            )
        same_data = trained.settings.data == settings.data
        return cls(settings.train, model, trained.spec, jax.device_get(trained.params), same_data)

    def digest(self) -> str:
        leaves = jax.tree.leaves(self.params)
        return fingerprint([hashlib.sha256(leaf.tobytes()).hexdigest() for leaf in leaves])

    def grow(self, data: ModelSpec) -> ModelSpec:
        """Adds every type and word that this model knows to the spec of the new `data`."""
        old, name = self.spec, self.train.start_from
        comparable = not old.extractor.get("stored")  # Features from .npy files name no extractor.
        # A model whose extractor was frozen may go on to tune it.
        new = data.extractor if old.pixels else data.extractor.get("frozen", data.extractor)
        if (
            fingerprint(old.extractor) != fingerprint(new)
            if comparable
            else old.feature_shape != data.feature_shape
        ):
            if (tuned := old.extractor.get("tuned")) and tuned != data.extractor.get("tuned"):
                raise UserError(f"{name} tunes its extractor. Set features.tuned_blocks={tuned}.")
            raise UserError(f"{name} was trained on other features. Use these: {old.extractor}.")
        if old.taxonomy.multi_change and not data.taxonomy.multi_change:
            raise UserError(f"{name} names several changes at once. Set data.multi_change=True.")
        if data.taxonomy.names == UNTYPED.names != old.taxonomy.names:
            data = self._without_labels(data)
        taxonomy = _join_types(old.taxonomy, data.taxonomy)
        added = [kind for kind in taxonomy.names if kind not in old.taxonomy.names]
        if not added:
            self._check_without_new_types()
        if absent := [kind for kind in old.taxonomy.names if kind not in data.taxonomy.names]:
            message = "The data has no pairs of %s, so the router will forget them."
            if absent[0] == "type_0":
                message += " Experts get their names from `medic import --types`."
            elif added:
                message += " If your manifest has other names for them, set data.custom.rename."
            logger.warning(message, ", ".join(absent))
        vocabulary = _join_words(old.vocabulary, data.vocabulary)
        words = len(vocabulary) - len(old.vocabulary)
        types = ", ".join(added) or "none"
        logger.info("Starting from %s. New types: %s. New words: %d.", name, types, words)
        if self.train.freeze == "old":
            logger.info(
                "The decoder is frozen, and may never learn to describe a new type. To train it "
                "too, set train.freeze=old_experts."
            )
        return dataclasses.replace(data, taxonomy=taxonomy, vocabulary=vocabulary)

    def _check_without_new_types(self) -> None:
        """Refuses a run that would learn nothing, because of its data or of what is frozen."""
        train = self.train
        cause = (
            f"The data has no type that is new to {train.start_from}, which knows "
            f"{', '.join(self.spec.taxonomy.names)}."
        )
        if train.freeze == "old" or (train.freeze == "old_experts" and self.same_data):
            raise UserError(f"{cause} {_FINE_TUNE}")
        if train.freeze == "old_experts":
            logger.info("%s Everything but its experts will train. %s", cause, _FINE_TUNE)

    def _without_labels(self, data: ModelSpec) -> ModelSpec:
        """Keeps this model's taxonomy for data whose pairs have no types, or all the same one."""
        train = self.train
        if train.freeze != "nothing":
            raise UserError(
                "A router cannot learn a new type from pairs of one type, or of none. Add typed "
                f"pairs of those that {train.start_from} knows: "
                f"{', '.join(self.spec.taxonomy.names)}. {_FINE_TUNE}"
            )
        if self.model.use_medic:
            logger.warning(
                "%s keeps its MEDIC, but without types its routers are not trained, so do not "
                "trust their predictions.",
                train.start_from,
            )
        return dataclasses.replace(data, taxonomy=self.spec.taxonomy)

    def graft(self, fresh: Any, taxonomy: Taxonomy) -> Any:
        """Copies this model's weights into `fresh`, the grown model's initial parameters."""
        grown = {key: np.array(leaf) for key, leaf in traverse_util.flatten_dict(fresh).items()}
        for key, old in traverse_util.flatten_dict(self.params).items():
            grown[key][np.ix_(*self._places(key, old.shape, taxonomy))] = old
        return traverse_util.unflatten_dict(grown)

    def trainable(self, shapes: Any, taxonomy: Taxonomy) -> Any:
        """Returns a mask for each of the grown model's `shapes`, true where it may be trained."""
        old, freeze = traverse_util.flatten_dict(self.params), self.train.freeze

        def mask(key: tuple[Any, ...], leaf: Any) -> np.ndarray:
            kept = _part(key) == _EXPERTS if freeze == "old_experts" else _part(key) != _ROUTER
            if freeze == "nothing" or not kept or key not in old:
                return np.ones((1,) * leaf.ndim, bool)
            places = self._places(key, old[key].shape, taxonomy)
            grew = [len(place) < size for place, size in zip(places, leaf.shape, strict=True)]
            new = np.ones(np.where(grew, leaf.shape, 1).astype(int), bool)
            new[np.ix_(*(p if g else [0] for p, g in zip(places, grew, strict=True)))] = False
            return new

        return traverse_util.path_aware_map(mask, shapes)

    def _places(self, key: Key, shape: Sequence[int], taxonomy: Taxonomy) -> list[Sequence[int]]:
        """Returns an old array's indices in the grown one, for each axis. New words come last."""
        places: list[Sequence[int]] = [range(size) for size in shape]
        by_type = [taxonomy.names.index(name) for name in self.spec.taxonomy.names]
        if _part(key) == _EXPERTS and self.model.routes_by_type:
            places[0] = by_type
        if key[:4] == _TYPE_LOGITS:
            places[-1] = by_type[: shape[-1]]
        return places


def _part(key: Key) -> Key:
    """The part of the model that a parameter or a batch statistic belongs to."""
    return key[1:3] if key[0] == STATISTICS else key[:2]


def _join_types(old: Taxonomy, new: Taxonomy) -> Taxonomy:
    in_order = new.changes if set(old.changes) <= set(new.changes) else old.changes + new.changes
    return Taxonomy(
        changes=tuple(dict.fromkeys(in_order)),
        asymmetric=tuple(dict.fromkeys(new.asymmetric + old.asymmetric)),
        has_no_change=old.has_no_change or new.has_no_change,
        multi_change=new.multi_change,
    )


def _join_words(old: Tokenizer, new: Tokenizer) -> Tokenizer:
    """Old words keep their ids. A pretrained tokeniser can already spell any word."""
    if not (isinstance(old, Vocabulary) and isinstance(new, Vocabulary)):
        return old
    words = tuple(dict.fromkeys(old.words + new.words))
    tags = dict(zip(new.words, new.tags, strict=False)) | dict(
        zip(old.words, old.tags, strict=False)
    )
    joined = tuple(tags.get(word, "") for word in words) if tags else ()
    return Vocabulary(words, joined, old.cleans or new.cleans)
