import os
import platform
import subprocess
import sys
from unittest import mock

import jax
import pytest
from jax._src.dispatch import BACKEND_COMPILE_EVENT
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

from medic_jax import Captioner
from medic_jax.experiment.planning.machine import Machine
from medic_jax.runtime import devices
from medic_jax.runtime.allocator import GPU_SHARE_VARIABLES, return_compiler_memory
from tests.support.cli import SMOKE, medic
from tests.support.stored_models import EXPORT

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is tuned")
def test_a_freed_block_is_reused_without_page_faults_unless_the_user_tuned_the_allocator():
    script = """
import resource
from medic_jax.runtime.allocator import keep_freed_memory
keep_freed_memory()
faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"x" * 2**27
before = faults()
b"x" * 2**27
print(faults() - before)
"""

    def faults(**more):
        tuned = ("MALLOC_", "GLIBC_TUNABLES")
        plain = {name: value for name, value in os.environ.items() if not name.startswith(tuned)}
        environment = {**plain, "JAX_PLATFORMS": "cpu", **more}
        return int(subprocess.check_output([sys.executable, "-c", script], env=environment))

    assert faults() < 32 < faults(MALLOC_PERTURB_="0")


@pytest.mark.parametrize("own", [None, "true"])
def test_only_training_preallocates_unless_the_user_says_otherwise(monkeypatch, own):
    seen = []

    def note(result):
        seen.append(os.environ.get(PREALLOCATE))
        return result

    monkeypatch.delenv(PREALLOCATE, raising=False)
    if own:
        monkeypatch.setenv(PREALLOCATE, own)
    for command, *flags in (["caption", "a.png", "b.png"], ["serve"], ["train", SMOKE]):
        monkeypatch.setattr(f"medic_jax.commands.{command}.run", lambda args: note(0))
        medic(command, *flags)
    assert seen == [own or "false", own or "false", own]

    monkeypatch.setattr(devices, "replicate", note)  # A model's first use of a device.
    Captioner.load(EXPORT)
    assert seen[3] == (own or "false")
    assert os.environ.get(PREALLOCATE) == own


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is tuned")
def test_memory_is_returned_once_after_a_long_compilation():
    return_compiler_memory()
    return_compiler_memory()
    with mock.patch("ctypes.CDLL") as library:
        for seconds in (0.01, 2.0):
            jax.monitoring.record_event_duration_secs(BACKEND_COMPILE_EVENT, seconds)
    library().malloc_trim.assert_called_once_with(0)


@pytest.mark.parametrize("own", [None, *GPU_SHARE_VARIABLES])
def test_training_gives_jax_the_share_of_a_card_that_plan_assumes(monkeypatch, own):
    for name in GPU_SHARE_VARIABLES:
        monkeypatch.setenv(name, "0.5" if name == own else "")
    options = {}
    monkeypatch.setattr(
        "medic_jax.commands.train.run",
        lambda args: options.update(generate_pjrt_gpu_plugin_options()) or 0,
    )
    medic("train", SMOKE)
    planned = Machine.local().with_cards(1, 100).device_memory
    assert planned == 100 * options["memory_fraction"] == (50 if own else 75)
    assert "memory_fraction_policy" not in options  # With it, the pool could grow.
