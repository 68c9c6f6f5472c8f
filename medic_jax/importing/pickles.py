"""Reads a pickle as plain data, without importing or calling anything that it names."""

import pickle
import struct
from typing import IO, Any, ClassVar, NamedTuple


class Inert(dict[Any, Any]):
    """A stand-in for a class or function that a pickle names, or for the result of calling one.

    It keeps the items that the pickle stores in it, so an `OrderedDict` reads as a plain dict.
    """

    def __init__(self, name: str, arguments: Any = ()) -> None:
        super().__init__()
        self.name, self.arguments = name, arguments

    def append(self, item: Any) -> None:
        """Discards an item of a list-like object, such as a `deque`."""


class Unpickled(NamedTuple):
    value: Any
    references: list[Any]  # The persistent ids. `value` holds them in place of their objects.


def unpickle(stream: IO[bytes]) -> Unpickled:
    """Reads one pickle of protocol 2 or later, and leaves `stream` just after it.

    Attributes of objects are dropped, as are dict items whose key is not a string or an integer.
    Sets become lists. A truncated or malformed pickle raises `ValueError`.
    """
    unpickler = _RestrictedUnpickler(stream)
    try:
        return Unpickled(unpickler.load(), unpickler.references)
    except (EOFError, struct.error) as error:
        raise ValueError("its pickle ends too early") from error
    except (pickle.UnpicklingError, LookupError, TypeError, AttributeError) as error:
        raise ValueError("its pickle is malformed") from error


# Overriding `find_class` is not enough for untrusted files. The C unpickler allocates memory in
# proportion to any memo index or length that a file declares, so this extends the Python one,
# whose opcodes can be replaced. That one still allocates a bytearray's declared length, overflows
# the C stack when it hashes a deeply nested key or set item, lets BUILD set any attribute, and
# looks up extension codes in a process-wide cache without asking `find_class`.
class _RestrictedUnpickler(pickle._Unpickler):
    stack: list[Any]

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin-1")  # Decodes any string that Python 2 wrote.
        self.references: list[Any] = []

    def find_class(self, module: str, name: str) -> Inert:
        return Inert(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> Any:
        self.references.append(pid)
        return pid

    def _record_call(self, operands: int = 2) -> None:
        callee, arguments, *_ = self.stack[-operands:]
        self.stack[-operands:] = [Inert(callee.name, arguments)]

    def _set_items(self, items: list[Any]) -> None:
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, str | int):
                self.stack[-1][key] = value

    def _set_item(self) -> None:
        self._set_items([self.stack.pop(-2), self.stack.pop()])

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch.copy()
    dispatch[pickle.REDUCE[0]] = dispatch[pickle.NEWOBJ[0]] = _record_call
    dispatch[pickle.NEWOBJ_EX[0]] = lambda self: self._record_call(operands=3)
    dispatch[pickle.SETITEM[0]] = _set_item
    dispatch[pickle.SETITEMS[0]] = lambda self: self._set_items(self.pop_mark())
    dispatch[pickle.EMPTY_SET[0]] = dispatch[pickle.EMPTY_LIST[0]]
    dispatch[pickle.ADDITEMS[0]] = dispatch[pickle.APPENDS[0]]
    dispatch[pickle.FROZENSET[0]] = dispatch[pickle.LIST[0]]
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]
    dispatch[pickle.BUILD[0]] = dispatch[pickle.POP[0]]
    for _opcode in pickle.DICT + pickle.EXT1 + pickle.EXT2 + pickle.EXT4:
        del dispatch[_opcode]
