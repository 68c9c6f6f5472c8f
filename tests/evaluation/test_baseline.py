import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.evaluation import baseline


def test_the_baseline_finds_the_same_change_in_another_place(monkeypatch):
    class Features:
        def read(self, digests):
            grids = np.zeros((len(digests), 4, 4, 5), np.float16)
            for grid, digest in zip(grids, digests, strict=True):
                grid[int(digest[0]), 0, int(digest[1])] = int(digest[2])  # Row, channel, strength.
            return grids

    def pair(before, after):
        return Record(before + after, (), (), before, after)

    monkeypatch.setattr(baseline, "_CHUNK", 2)
    training = [pair("000", "011"), pair("011", "000"), pair("000", "021"), pair("000", "000")]
    queries = [pair("000", "327"), pair("212", "000"), pair("131", "131")]
    assert baseline.nearest_records(queries, training, Features()) == [
        training[i] for i in (2, 1, 3)
    ]
