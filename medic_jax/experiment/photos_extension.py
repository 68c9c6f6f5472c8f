"""Extends a model for photographs with a user's corrections, and says whether they helped."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medic_jax.captioning.pair import ImagePair
from medic_jax.captioning.result import Result
from medic_jax.config.settings import DataSettings, FeatureSettings
from medic_jax.datasets.custom.pairs import Pair, read_collection
from medic_jax.datasets.custom.synonyms import match_names, stated_types
from medic_jax.datasets.custom.type_names import MAX_TYPES, plain_sentence
from medic_jax.errors import UserError, abridge
from medic_jax.io import files
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import named
from medic_jax.labeling.no_change import states_change
from medic_jax.photos.corrections import learning, storing
from medic_jax.photos.corrections.candidates import Surveyed
from medic_jax.photos.corrections.learning import Corrected
from medic_jax.photos.corrections.lessons import Correction, Marked
from medic_jax.photos.corrections.memory import Memory
from medic_jax.photos.corrections.wording import parse
from medic_jax.photos.model import PhotoModel
from medic_jax.runtime.prefetch import prefetch
from medic_jax.runtime.progress import progress_bar
from medic_jax.storage.drafts import new_folder
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.exporting import write_export
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import PHOTO_TYPES, PHOTOS

logger = logging.getLogger(__name__)

MOST_PAIRS = 10_000


def extend_photos(
    source: ModelFolder, data: DataSettings, features: FeatureSettings, workdir: Path
) -> dict[str, Any]:
    """Writes the extended model to `workdir`, as an export, and returns its `results.json`."""
    trained, known = TrainedLocator.read(source), storing.read_memory(source)
    pairs = _read(data, (*PHOTO_TYPES, *(known.types if known else ())))
    digests = {id: _digest(pair) for id, pair in pairs.items()}
    _check_replaceable(workdir, {*digests.values(), *(known.pairs if known else ())})
    scaling = Scaling.from_json(trained.spec.scaling).override(features.bands, features.value_range)
    scaling = dataclasses.replace(scaling, legacy=False, true_colors=True)
    surveyed = _survey(PhotoModel(trained), pairs, digests, scaling, strict=data.strict)

    tested = [x for id, x in surveyed.items() if pairs[id].split == "test"]
    taught = [x for id, x in surveyed.items() if pairs[id].split != "test"]
    if not (memory := learning.learn(taught, known)) or not taught:
        raise UserError(
            f"There is nothing to learn: no training pair of {data.source} has a region that "
            "differs and that fits its caption or its boxes. Add some that have."
        )
    logger.info("Cross-validating on %d pairs.", len(taught))
    held_out = learning.cross_validate(taught, known)
    memory = learning.calibrated(memory, taught, held_out)
    earlier = known and learning.learn([], known, forget=digests.values())
    results: dict[str, Any] = {
        "step": trained.step,
        "new_types": [x for x in memory.types if x not in (known.types if known else PHOTO_TYPES)],
        "cross_validation": _compare(taught, held_out, earlier),
    }
    if tested:
        captions = [learning.caption(x.surveyed, memory) for x in tested]
        results["test"] = _compare(tested, captions, earlier)
    _write(trained, memory, scaling, results, workdir)
    return results


def _read(data: DataSettings, known_types: Sequence[str]) -> dict[str, Pair]:
    """Returns the complete pairs, with the model's names for the types that it knows."""
    if not data.custom.rename and (rename := match_names(stated_types(data), set(known_types))):
        logger.info("Reading the types as %s (data.custom.rename).", rename)
        data = dataclasses.replace(data, custom=dataclasses.replace(data.custom, rename=rename))
    given = read_collection(data, holds_out=False).pairs
    pairs = {id: pair for id, pair in given.items() if pair.is_complete}
    lacking = [
        f"{x.place} lacks an image, or both a caption and a type"
        for x in given.values()
        if not x.is_complete
    ]
    _leave_out(lacking, strict=data.strict)
    untyped = {id: x for id, x in pairs.items() if not (any(x.types) or x.regions)}
    changed = {id: states_change(x.captions[0], by_default=True) for id, x in untyped.items()}
    unclear = [id for id, verdict in changed.items() if verdict is None]
    faults = [f"{pairs.pop(id).place} needs a type, to say if it changed" for id in unclear]
    _leave_out(faults, strict=data.strict)
    if count := sum(map(bool, changed.values())):
        logger.warning(
            "%d pairs have no type, and count as changed. If a caption describes what does not "
            "count as a change, give its pair the type no_change.",
            count,
        )
    types = {
        name for x in pairs.values() for name in (*x.types, *(y.type for y in x.regions or ()))
    }
    for what, count, limit in ("pairs", len(pairs), MOST_PAIRS), ("types", len(types), MAX_TYPES):
        if count > limit:
            raise UserError(f"{data.source} has {count:,} {what}, and the limit is {limit:,}.")
    return pairs


def _leave_out(faults: Sequence[str], *, strict: bool) -> None:
    if faults and strict:
        raise UserError(f"data.strict allows no incomplete pairs: {abridge(faults)}.")
    if faults:
        logger.warning("%d pairs are left out: %s.", len(faults), abridge(faults))


def _digest(pair: Pair) -> str:
    return files.fingerprint(list(map(files.file_digest, pair.paths)))


def _check_replaceable(workdir: Path, digests: set[str]) -> None:
    """An earlier extension may be replaced, but only by one that has all of its pairs."""
    if not ((old := ExportFolder(workdir)).exists() and (memory := storing.read_memory(old))):
        files.check_vacant(workdir, "--workdir")
    elif not digests.issuperset(memory.pairs):
        raise UserError(
            f"{workdir} has learned from other pairs. To keep those too, extend it with "
            f"--model={workdir}. In any case, name a new folder with --workdir."
        )


def _survey(
    model: PhotoModel,
    pairs: dict[str, Pair],
    digests: dict[str, str],
    scaling: Scaling,
    *,
    strict: bool,
) -> dict[str, Corrected]:
    def look(id: str) -> Surveyed | UserError:
        pair = pairs[id]
        try:
            pictures = ImagePair(
                named(pair.paths[0]), named(pair.paths[1]), (), scaling, True
            ).pictures()
        except UserError as error:
            return error
        return model.survey(pictures)

    outcomes = {}
    with progress_bar("Looking at the pairs", len(pairs), "pair") as bar:
        for id, outcome in zip(pairs, prefetch(look, list(pairs), ahead=2), strict=True):
            outcomes[id] = outcome
            bar.update()
    _leave_out(
        [str(x).rstrip(".") for x in outcomes.values() if isinstance(x, UserError)], strict=strict
    )
    # The captions are read on one thread, because the tagger loads its lexicon without a lock.
    return {
        id: Corrected(digests[id], x, _correction(pairs[id], x.findings.size), pairs[id].group)
        for id, x in outcomes.items()
        if isinstance(x, Surveyed)
    }


def _correction(pair: Pair, size: tuple[int, int]) -> Correction:
    captions: dict[str, str] = {}
    for kind, caption in zip(pair.types, pair.captions, strict=True):
        captions.setdefault(kind, "" if caption == plain_sentence(kind) else caption)
    boxes = []
    for box, name, noun in pair.regions or ():
        if max((shares := np.divide(box, size * 2))[:2]) >= 1:
            raise UserError(
                f"{pair.place}: the box {list(box)} is outside the image, of {size[0]} x {size[1]}."
            )
        boxes.append(Marked(tuple(shares.tolist()), name or "", noun or ""))
    further = (x for x in pair.captions if x not in captions.values())
    synonyms = tuple(noun for text in further for said in parse(text) for noun in said.nouns)
    return dataclasses.replace(Correction.read(captions, tuple(boxes)), synonyms=synonyms)


def _compare(
    pairs: Sequence[Corrected], results: Sequence[Result], earlier: Memory | None
) -> dict[str, Any]:
    """Scores `results` beside those of the network alone, and of any earlier corrections."""
    rivals = {"photos": None, **({"before": earlier} if earlier else {})}
    models = {
        name: learning.score([learning.caption(x.surveyed, memory) for x in pairs], pairs)
        for name, memory in rivals.items()
    }
    best = max(x["sentence_accuracy"] for x in models.values())
    models["extended"] = learning.score(results, pairs)
    helped = models["extended"]["sentence_accuracy"] > best if len(pairs) > 1 else None
    return {"count": len(pairs), "models": models, "helped": helped}


def _write(
    trained: TrainedLocator,
    memory: Memory,
    scaling: Scaling,
    results: dict[str, Any],
    workdir: Path,
) -> None:
    changes = (*PHOTOS.changes, *(x for x in memory.types if x not in PHOTO_TYPES))
    taxonomy = dataclasses.replace(PHOTOS, changes=changes)
    spec = dataclasses.replace(trained.spec, taxonomy=taxonomy, scaling=scaling.to_json())
    is_new = not ExportFolder(workdir).exists()
    with new_folder(workdir, "--workdir") if is_new else contextlib.nullcontext(workdir) as draft:
        write_export(
            draft, dataclasses.replace(trained, spec=spec), results, storing.encode(memory)
        )
