import numpy as np
import pytest

from medic_jax.datasets.synthetic.facts import ATTRIBUTES
from medic_jax.datasets.synthetic.probe import probe_signals


def test_a_stored_probe_gives_the_signals_that_its_calibration_was_fitted_on():
    rng, classes = np.random.default_rng(0), sum(map(len, ATTRIBUTES.values())) + 2
    probe, features = rng.normal(0, 0.3, (5 * 8 + 1, classes)), rng.normal(size=(2, 4, 6, 8))
    signals = probe_signals(probe, features, "the red cube left of the large sphere moved")
    pinned = {
        "landmarks": 1.0,
        "log_subject_seen": -3.4175,
        "log_landmark_placed": -1.1503,
        "log_landmark_in_other_image": -0.8018,
    }
    assert signals == pytest.approx(pinned, abs=1e-3)
    added = "the red cube left of the large sphere has been added"  # It is in the after image.
    assert probe_signals(probe, features[::-1], added) == signals
