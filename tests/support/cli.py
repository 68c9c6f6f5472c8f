"""Running the `medic` command from a test."""

import contextlib
import io
import json
import re
import sys
from typing import NamedTuple

from medic_jax.main import main
from tests.support.paths import SMOKE_CONFIG

SMOKE = f"--config={SMOKE_CONFIG}"
_WITHOUT_JAX = "import sys; sys.modules['jax'] = None; from medic_jax.main import run; run()"


class Output(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def medic(*arguments, status=0):
    """Runs the command in this process, checks its exit status, and returns what it printed."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            actual = main(list(map(str, arguments)))
        except SystemExit as stop:  # Raised by argparse.
            actual = stop.code
    assert actual == status, f"Exit status {actual}, not {status}:\n{err.getvalue()}"
    # argparse's usage text names every flag, so it would satisfy a test that looks for one.
    return Output(out.getvalue(), re.sub(r"\Ausage: .*\n( .*\n)*", "", err.getvalue()))


def refusal(*arguments):
    """Runs a command that must end with exit status 2, and returns its message."""
    return medic(*arguments, status=2).err


def command_line(*arguments, without_jax=False):
    """Returns the argv that runs the command in a subprocess."""
    program = ["-c", _WITHOUT_JAX] if without_jax else ["-m", "medic_jax.main"]
    return [sys.executable, *program, *map(str, arguments)]
