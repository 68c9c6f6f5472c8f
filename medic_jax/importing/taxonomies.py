"""Names a checkpoint's experts, since the checkpoint only numbers them."""

import contextlib
import logging
from collections.abc import Sequence

from medic_jax.errors import UserError
from medic_jax.text.taxonomy import (
    CLEVR,
    IMAGE_EDITING_REQUEST,
    LEVIR_CC,
    NO_CHANGE,
    SPOT_THE_DIFF,
    Taxonomy,
)

logger = logging.getLogger(__name__)

_KNOWN = (CLEVR, IMAGE_EDITING_REQUEST, SPOT_THE_DIFF, LEVIR_CC)


def name_experts(
    changes: int, has_no_change: bool, dataset: Taxonomy, given: Sequence[str] = ()
) -> Taxonomy:
    """Names `changes` change experts: as `given`, else from a known taxonomy, else by number.

    A known taxonomy must cover the dataset's types, but may have more: the MEDIC release keeps
    CLEVR's five change experts for Spot-the-Diff.
    """
    fitting = [
        known.changes
        for known in _KNOWN
        if len(known.changes) == changes and set(dataset.changes) <= set(known.changes)
    ]
    if given:
        names = _check_given(given, changes, dataset)
    elif fitting:
        names = fitting[0]
    else:
        names = tuple(f"type_{index}" for index in range(changes))
        logger.warning(
            "No known taxonomy of %d change types fits the dataset, so the experts are numbered. "
            "Captions are unaffected. To score the type router, name them with --types.",
            changes,
        )
    return Taxonomy(names, tuple(n for n in names if n in CLEVR.asymmetric), has_no_change)


def _check_given(given: Sequence[str], changes: int, dataset: Taxonomy) -> tuple[str, ...]:
    def canonical(name: str) -> str:
        for taxonomy in (dataset, CLEVR):
            with contextlib.suppress(UserError):
                return taxonomy.canonical(name)
        return name

    names = [canonical(name.strip()) for name in given]
    if names[-1] == NO_CHANGE:
        names.pop()
    if len(names) != changes or len(set(names) - {NO_CHANGE, ""}) != changes:
        raise UserError(
            f"The checkpoint has {changes} change experts, so --types needs {changes} different "
            f"names in their order, not {','.join(given)}. {NO_CHANGE} may only come last."
        )
    return tuple(names)
