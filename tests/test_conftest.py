"""The test suite's own summary."""

import os
import shutil
import subprocess
import sys

from tests.support.paths import ROOT

TESTS = """
import pytest

def test_one(vectors): ...
def test_two(vectors): ...
def test_with_data(real_data): ...
def test_skipped_for_another_reason(): pytest.skip("no Java")
"""


def test_the_summary_counts_tests_that_lack_their_files_under_xdist(tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "data").mkdir()
    command = [sys.executable, "-m", "pytest", "-ra", "-n1", "--basetemp=temp"]
    environment = {**os.environ, "MEDIC_TEST_DATA": str(tmp_path)}
    out = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert out.splitlines()[-2] == (
        "2 tests were skipped: the authors' reference vectors are absent. "
        "Set MEDIC_TEST_DATA to a folder with reference/vectors/ (see docs/design.md)."
    )
