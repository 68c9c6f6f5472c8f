"""Reads a pickle as data, without the `pickle` module.

A pickle is a program for a stack machine that can import and call anything. This machine has no
way to do either: where a pickle names or calls something, it only notes the name and arguments.
"""

import pickletools
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

_LITERALS = frozenset(
    {"NONE", "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINSTRING", "BINSTRING"}
    | {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)


class Inert(dict[Any, Any]):
    """Stands for a global, or for the result of calling one.

    It is a dict of the items that the pickle stored in it, so that an `OrderedDict` or any other
    subclass of dict reads as a plain one.
    """

    def __init__(self, name: str, arguments: Any = ()) -> None:
        super().__init__()
        self.name, self.arguments = name, arguments


class Unpickled(NamedTuple):
    value: Any
    references: list[Any]  # The persistent ids, each of which also stands for itself in `value`.


def unpickle(stream: IO[bytes]) -> Unpickled:
    """Reads one pickle of protocol 2 or later, and leaves `stream` just after it.

    Items whose key is neither text nor a whole number are dropped, and sets become lists.

    Raises:
        ValueError: If it is cut short or malformed.
    """
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            machine.execute(opcode.name, argument)
        return Unpickled(machine.stack.pop(), machine.references)
    except (LookupError, TypeError, OverflowError) as error:
        raise ValueError("its pickle is malformed") from error


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.references: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def execute(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "POP" | "BUILD":  # An object's attributes hold nothing that we need.
                self.stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "APPEND":
                self._extend(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._extend(self._pop_marked())
            case "SETITEM":
                self._update(self._pop(2))
            case "SETITEMS":
                self._update(self._pop_marked())
            case _:
                value = self._make(opcode, argument)
                self.stack.append(value)

    def _make(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case _ if opcode in _LITERALS:
                return argument
            case "NEWTRUE" | "NEWFALSE":
                return opcode == "NEWTRUE"
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "FROZENSET":
                return self._pop_marked()
            case "EMPTY_TUPLE":
                return ()
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "TUPLE":
                return tuple(self._pop_marked())
            case "GLOBAL":
                return Inert(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return Inert(".".join(self._pop(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, arguments, *_ = self._pop(3 if opcode == "NEWOBJ_EX" else 2)
                return Inert(callee.name if isinstance(callee, Inert) else "", arguments)
            case "BINPERSID":
                self.references.append(self.stack.pop())
                return self.references[-1]
        raise ValueError(f"its pickle uses {opcode}, which torch.save does not write")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items

    def _extend(self, items: Iterable[Any]) -> None:
        if isinstance(target := self.stack[-1], list):
            target.extend(items)

    def _update(self, items: list[Any]) -> None:
        target = self.stack[-1]
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, str | int):  # Hashing a deeply nested key would overflow the stack.
                target[key] = value
