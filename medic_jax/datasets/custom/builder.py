"""The TFDS builder of a user's own pairs."""

import collections
import logging
from pathlib import Path

from medic_jax.datasets.custom.pairs import read_collection
from medic_jax.datasets.downloaded import DownloadedBuilder, SourcePair
from medic_jax.datasets.manifest import EXAMPLE

logger = logging.getLogger(__name__)


class Custom(DownloadedBuilder):
    """The pairs of a manifest."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Give a manifest, or its folder. For example:\n\n{EXAMPLE}"

    def list_pairs(self, source: Path) -> list[SourcePair]:
        collection = read_collection(self.settings, caches=self._for_run)
        pairs, (self.taxonomy, self.labeller, note), warnings = collection
        logger.info(note)
        for warning in warnings:
            logger.warning(warning)
        listed = []
        for id, pair in sorted(pairs.items()):
            before, after = (path if path.is_file() else None for path in pair.paths)
            votes = collections.Counter(name for name in pair.types if name in self.taxonomy.names)
            types = tuple(name for name, _ in votes.most_common())
            listed.append(SourcePair(id, pair.split, before, after, pair.captions, types))
        return listed
