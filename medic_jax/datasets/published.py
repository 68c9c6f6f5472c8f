"""The base builder for published datasets, which come as archives or folders."""

import abc
from collections.abc import Sequence
from pathlib import Path

from medic_jax.datasets.downloaded import DownloadedBuilder, SourcePair
from medic_jax.datasets.layout import Download, MissingError
from medic_jax.errors import UserError
from medic_jax.text.taxonomy import UNTYPED


class PublishedBuilder(DownloadedBuilder):
    """Reads an archive, a folder, or a folder that holds archives."""

    taxonomy = UNTYPED
    title = "The dataset"  # Its name in messages.

    @abc.abstractmethod
    def read_download(self, download: Download) -> Sequence[SourcePair]:
        """Lists the pairs. Raises `MissingError` if a part of the dataset is not there."""

    def list_pairs(self, source: Path) -> Sequence[SourcePair]:
        try:
            return self._read_or_unpack(Download(source))
        except MissingError as error:
            raise UserError(
                f"{self.title} is not there: {source} {error}.\n\n"
                f"{self.MANUAL_DOWNLOAD_INSTRUCTIONS}\n\n"
                "Name the archive, or the folder that holds it all, with --config.data.source=PATH "
                "(in TFDS, manual_dir).\n"
                "The demo needs no dataset: make demo, or --config=configs/demo.py."
            ) from error

    def _read_or_unpack(self, download: Download) -> Sequence[SourcePair]:
        """Reads the download, unpacking archives only while something is missing."""
        while True:
            try:
                pairs = self.read_download(download)
            except MissingError:
                if download.unpack_archives():
                    continue
                raise
            if any(pair.before and pair.after for pair in pairs) or not download.unpack_archives():
                return pairs
