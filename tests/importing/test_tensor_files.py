"""Reading PyTorch's files as data."""

import argparse
import collections
import contextlib
import copyreg
import io
import pickle
import sys
import tracemalloc
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from medic_jax.errors import UserError
from medic_jax.importing.pickles import unpickle
from medic_jax.importing.tensor_files import read_tensor_file
from tests.support.paths import FIXTURES
from tests.support.torch_saves import View, save

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)

formats = pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tensors") / "file.pt"


@formats
def test_files_that_pytorch_wrote(name):
    expected = {
        "state.whole": GRID,
        "state.transposed": GRID.T,
        "state.window": GRID[1:, 1::2],
        "state.repeated": GRID[[0, 0]],
        "state.scalar": np.float32(2.5),
        "state.empty": np.zeros((0, 3), np.float32),
        "state.half": GRID.astype(np.float16),
        "state.bfloat": GRID.astype(jnp.bfloat16),
        "state.long": GRID.astype(np.int64),
        "state.parameter": -GRID,
        "config.model.heads": 4,
        "config.name": "tiny",
        "config.rate": 0.5,
    }
    entries = read_tensor_file(FIXTURES / name)
    assert entries.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_array_equal(entries[key], value, key, strict=True)


def test_safetensors_under_any_name(tmp_path):
    save_file({"a": GRID.astype(jnp.bfloat16)}, tmp_path / "weights.pt")
    read = read_tensor_file(tmp_path / "weights.pt")["a"]
    np.testing.assert_array_equal(read, GRID.astype(jnp.bfloat16), strict=True)


class Creates:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("place", ["zip", "legacy header", "legacy value"])
def test_nothing_is_called(tmp_path, place):
    marker, path = tmp_path / "marker", tmp_path / "file.pt"
    trap = pickle.dumps({"trap": Creates(marker), "step": 3}, 2)
    pickle.loads(trap)
    marker.unlink()  # So the trap works.

    if place == "zip":
        path.write_bytes(zipped({"archive/data.pkl": trap}))
    else:
        parts = [pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {}, {"step": 3}, [])]
        parts[2 if place == "legacy header" else 3] = trap
        path.write_bytes(b"".join(parts))
    assert read_tensor_file(path) == {"step": 3}
    assert not marker.exists()


def test_nothing_is_imported(tmp_path, monkeypatch):
    (tmp_path / "named_by_a_pickle.py").write_text("thing = 1")
    monkeypatch.syspath_prepend(tmp_path)
    value, _ = unpickle(io.BytesIO(b"\x80\x02cnamed_by_a_pickle\nthing\n."))
    assert value.name == "named_by_a_pickle.thing"
    assert "named_by_a_pickle" not in sys.modules


def test_an_extension_code_does_not_reach_a_cached_function(monkeypatch):
    monkeypatch.setitem(copyreg._extension_cache, 240, print)
    with pytest.raises(ValueError, match="malformed"):
        unpickle(io.BytesIO(pickle.EXT1 + bytes([240]) + pickle.STOP))


class WithKeywords:
    def __getnewargs_ex__(self):
        return (1,), {"size": 2}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_objects_become_stand_ins(protocol):
    objects = [
        argparse.Namespace(name="x", arguments="y"),
        collections.deque([1]),
        collections.deque([1, 2]),
        collections.OrderedDict({"a": 1, (1, 2): 2}),
        WithKeywords(),
    ]
    value, _ = unpickle(io.BytesIO(pickle.dumps(objects, protocol)))
    assert value == [{}, {}, {}, {"a": 1}, {}]
    assert (value[0].name, value[0].arguments) == ("argparse.Namespace", ())


@pytest.mark.parametrize(
    "opcode", ["LONG_BINPUT", "BINBYTES", "BINBYTES8", "BYTEARRAY8", "BINUNICODE", "LONG4", "FRAME"]
)
def test_a_declared_size_allocates_nothing(opcode):
    stream = io.BytesIO(pickle.NONE + getattr(pickle, opcode) + (2**26).to_bytes(8, "little"))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="its pickle"):
            unpickle(stream)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pickle.EMPTY_DICT, pickle.NONE + pickle.SETITEM),
        (pickle.EMPTY_DICT + pickle.MARK, pickle.NONE + pickle.SETITEMS),
        (pickle.EMPTY_SET + pickle.MARK, pickle.ADDITEMS),
        (pickle.MARK, pickle.FROZENSET),
        (pickle.MARK, pickle.NONE + pickle.DICT),
    ],
)
def test_tuples_are_never_hashed(before, after):
    """Hashing a deeply nested tuple would crash Python. Hashing this one raises TypeError."""
    stream = io.BytesIO(before + pickle.EMPTY_LIST + pickle.TUPLE1 + after + pickle.STOP)
    error = None
    try:
        unpickle(stream)
    except ValueError as refusal:
        error = refusal.__cause__
    assert not isinstance(error, TypeError)


def test_deep_nesting(scratch):
    key = pickle.EMPTY_TUPLE + pickle.TUPLE1 * 300_000
    program = pickle.EMPTY_DICT + key + pickle.NONE + pickle.SETITEM + pickle.STOP
    scratch.write_bytes(zipped({"a/data.pkl": program}))
    assert read_tensor_file(scratch) == {}


@pytest.mark.parametrize(
    ("offset", "shape", "strides", "message"),
    [
        (1, (3, 4), (4, 1), "beyond its storage"),
        (0, (3, 4), (5, 1), "beyond its storage"),
        (-1, (2,), (1,), "malformed"),
        (3, (2,), (-1,), "malformed"),
        (0, (3, 4), (1,), "malformed"),
        (0, (2.0,), (1,), "malformed"),
        (0, (10**6, 10**6), (0, 0), "describes 4,000,000,000,000 bytes"),
    ],
)
def test_false_descriptions(scratch, offset, shape, strides, message):
    save({"a": View(GRID.ravel(), offset, shape, strides)}, scratch)
    with pytest.raises(UserError, match=message):
        read_tensor_file(scratch)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><title>Quota</title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (pickle.dumps({"a": 1}), "neither torch.save nor safetensors"),
        (zipped({"snapshots/a.pt": b"x"}), "Unpack it"),
        (zipped({"a/data.pkl": bytes(10**6)}, zipfile.ZIP_DEFLATED), "describes 1,000,000 bytes"),
        (zipped({"a/data.pkl": b"}.", "a/byteorder": b"big"}), "little-endian"),
        (b"\xff" * 8 + b"{}", "cut short or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files(scratch, contents, message):
    scratch.write_bytes(contents)
    with pytest.raises(UserError, match=message):
        read_tensor_file(scratch)


@formats
def test_truncation_is_noticed_anywhere(scratch, name):
    data = (FIXTURES / name).read_bytes()
    for end in range(len(data) - 1, 32, -29):
        scratch.write_bytes(data[:end])
        with pytest.raises(UserError, match="cut short"):
            read_tensor_file(scratch)


def test_a_dict_that_holds_itself(scratch):
    loop = {"step": 1}
    loop |= {str(index): loop for index in range(50)}
    scratch.write_bytes(zipped({"a/data.pkl": pickle.dumps(loop, 2)}))
    assert read_tensor_file(scratch) == {"step": 1}


@formats
@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@settings(max_examples=150)
@given(edits=st.dictionaries(st.integers(0, 10**6), st.integers(0, 255), min_size=1, max_size=3))
def test_damage_gives_values_or_a_user_error(scratch, name, edits):
    data = bytearray((FIXTURES / name).read_bytes())
    for place, byte in edits.items():
        data[place * 7919 % len(data)] = byte
    scratch.write_bytes(data)
    with contextlib.suppress(UserError):
        for value in read_tensor_file(scratch).values():
            assert np.asarray(value).copy().nbytes <= 16 * len(data)


@given(
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: (
            st.lists(inner)
            | st.lists(inner).map(tuple)
            | st.dictionaries(st.text() | st.integers(), inner)
        ),
        max_leaves=12,
    ),
    protocol=st.integers(2, 5),
)
def test_plain_values_read_as_pickle_reads_them(value, protocol):
    twice = [value, value]
    assert unpickle(io.BytesIO(pickle.dumps(twice, protocol))).value == twice
