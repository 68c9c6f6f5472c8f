"""Rows read past the page cache are the same rows."""

import errno
import os

import numpy as np
import pytest

from medic_jax.inputs import row_reader
from medic_jax.inputs.buffers import BufferPool


def stored(tmp_path, width):
    table = np.random.default_rng(0).integers(0, 256, (40, width), np.uint8)
    table.tofile(tmp_path / "rows")
    return tmp_path / "rows", table


def read(path, rows, width, direct):
    into = BufferPool(1).empty((len(rows), width), np.uint8)
    row_reader.read_rows(path, rows, into, direct=direct)
    return into


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize(("width", "count"), [(8192, 1), (4096, 21), (100, 21)])
def test_rows_come_in_the_order_asked(tmp_path, width, count, direct):
    path, table = stored(tmp_path, width)
    rows = np.random.default_rng(count).integers(0, 40, count).tolist()
    np.testing.assert_array_equal(read(path, rows, width, direct), table[rows])
    with pytest.raises(OSError, match="cut short"):
        read(path, [*rows, 40], width, direct)


@pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="this system has no direct reads")
def test_a_file_system_without_direct_reads_is_read_as_usual(tmp_path, monkeypatch):
    path, table = stored(tmp_path, 4096)
    tried = []

    def refuse(path, flags):
        tried.append(flags & os.O_DIRECT)
        raise OSError(errno.EINVAL, "Invalid argument")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        rows = read(path, [3, 1], 4096, direct=True)
    np.testing.assert_array_equal(rows, table[[3, 1]])
    assert tried == [os.O_DIRECT]
