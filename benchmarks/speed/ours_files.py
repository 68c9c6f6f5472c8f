"""Our side of the rows that start from image files: `Captioner`, on an exported model."""

from typing import Any

import numpy as np

from benchmarks.speed import workload
from benchmarks.speed.worker import Side
from medic_jax.api import Captioner
from medic_jax.inputs.sources import open_image_reader
from medic_jax.runtime.allocator import keep_freed_memory


class OursFromFiles(Side):
    captioner: Captioner

    def files(self, case: str, pairs: int, dtype: str) -> dict[str, Any]:
        self.captioner = Captioner.load(self.folder / "export")
        assert self.captioner.settings.model.dtype == dtype
        paths = workload.image_pairs(self.folder, pairs)
        self.cases[case] = lambda: list(self.captioner.batch(paths, batch_size=pairs))
        return {}

    def features(self, case: str, pairs: int) -> dict[str, Any]:
        settings = self.captioner.settings
        extractor = open_image_reader(settings.features, settings.model)
        paths = [path for pair in workload.image_pairs(self.folder, pairs) for path in pair]
        self.cases[case] = lambda: extractor(np.stack([extractor.load(path) for path in paths]))
        return {}

    def ids(self) -> list[list[int]]:
        """The vocabulary's words are their own ids."""
        rows = [[workload.START, *map(int, result.caption.split())] for result in self.result]
        return [row + [workload.PAD] * (self.size.length - len(row)) for row in rows]

    def wait(self) -> None:
        """The results are already on the host."""


if __name__ == "__main__":
    keep_freed_memory()  # As the command line does.
    OursFromFiles.serve()
