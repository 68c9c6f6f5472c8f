import numpy as np
import pytest

from medic_jax.datasets.records import Record
from medic_jax.labeling.discovery import Group
from medic_jax.training.discovered_types import judge


@pytest.mark.parametrize(("pairs", "symmetric"), [(15, True), (100, False)])
def test_a_few_pairs_must_agree_more_to_make_a_type_asymmetric(pairs, symmetric):
    features = np.zeros((pairs, 2, 1, 1, 1), np.float32)
    features[:, 1, 0, 0, 0] = np.resize([1, 1, 1, 1, -1], pairs)  # Four in five grow.
    rows = features.reshape(-1, 1, 1, 1)
    records = [Record(str(n), (), (), str(2 * n), str(2 * n + 1)) for n in range(pairs)]
    group = Group("grew", ["grew"], "", [record.id for record in records])
    (judged,) = judge([group], records, lambda digests: rows[list(map(int, digests))])
    assert judged.symmetric == symmetric
