import types

import jax
import pytest

from medic_jax.errors import UserError
from medic_jax.models.hardware import compute_dtype
from medic_jax.runtime import devices


@pytest.mark.parametrize(
    ("listing", "variables", "advice"),
    [
        ("GPU 0: NVIDIA H100", {}, 'pip install "jax[cuda12]"'),
        ("GPU 0: NVIDIA H100", {"JAX_PLATFORMS": "cpu"}, "Unset JAX_PLATFORMS"),
        ("No devices were found", {}, None),
    ],
)
def test_an_idle_gpu_is_reported(tmp_path, monkeypatch, caplog, listing, variables, advice):
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    program.chmod(0o755)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(devices.os, "environ", {"PATH": str(tmp_path), **variables})
    devices.warn_if_gpu_is_idle()
    assert advice in caplog.text if advice else not caplog.text


def test_a_batch_must_divide_among_the_devices():
    devices.check_batch_size(8, 4)
    with pytest.raises(UserError, match=r"multiple of the 4 devices\. Use 12"):
        devices.check_batch_size(10, 4)


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [
        ("cpu", None, "float32"),
        ("gpu", "7.0", "float32"),
        ("gpu", "8.9", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("tpu", None, "bfloat16"),
    ],
)
def test_bfloat16_is_chosen_where_the_device_has_it(monkeypatch, platform, capability, dtype):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "devices", lambda: [device])
    assert compute_dtype("auto") == dtype
    assert compute_dtype("float32") == "float32"
