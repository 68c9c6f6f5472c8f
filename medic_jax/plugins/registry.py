"""The tables that a plug-in adds to. They remember which code added each entry."""

import collections
import contextvars
import dataclasses
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from medic_jax.errors import UserError
from medic_jax.plugins.code import Code

T = TypeVar("T")

SETTINGS: dict[str, type] = {}
"""The dataclass of a plug-in's own settings, by its section's key, such as `model.medic.gated`."""

REGISTRIES: dict[str, "Registry[Any]"] = {}
"""Each registry, by the setting that chooses from it."""

IMPORTING = contextvars.ContextVar("The plug-in that is being imported", default="")


@dataclasses.dataclass
class Origin:
    """The file that registered `entry`.

    Attributes:
        is_script: Whether it is the running program, which may not be safe to import.
        plugin: The plug-in whose import led to it, or "".
    """

    entry: Any
    code: Code
    is_script: bool
    plugin: str


class Registry(collections.UserDict[str, T]):
    """A dict of experts, losses, backbones, extractors or datasets, by name."""

    def __init__(self, setting: str, built_in: Mapping[str, T]) -> None:
        self.data, self._built_in = dict(built_in), dict(built_in)
        self._setting = setting
        self._origins: dict[str, Origin] = {}
        REGISTRIES[setting] = self

    def __setitem__(self, name: str, entry: T) -> None:
        known, plugin = self._origins.get(name), IMPORTING.get()
        if not (self._built_in.get(name) is entry or (known and known.entry is entry)):
            # The other runs of a sweep, or the other models of a process, would get it too.
            if plugin and name in self and not (known and known.plugin == plugin):
                raise UserError(
                    f"{plugin} registers {self._setting} {name!r}, which is taken. Rename it."
                )
            callers = (frame.frame.f_globals for frame in inspect.stack(0)[1:])
            caller = next(x for x in callers if not x.get("__name__", "").startswith("collections"))
            if (file := Path(caller.get("__file__", ""))).is_file():  # A notebook has none.
                is_script = caller.get("__name__") == "__main__"
                self._origins[name] = Origin(entry, Code.read(file.absolute()), is_script, plugin)
        self.data[name] = entry

    @property
    def is_built_in(self) -> bool:
        """Whether nothing has been added or replaced."""
        return self.data == self._built_in

    def origin(self, name: str) -> Origin | None:
        """Returns None for a built-in or unknown name."""
        origin = self._origins.get(name)
        return origin if origin and origin.entry is self.get(name) else None


def origin_of(setting: str, name: str) -> Origin | None:
    """The origin of the entry that `setting`, such as `model.backbone`, chooses with `name`."""
    return REGISTRIES[setting].origin(name) if setting in REGISTRIES else None
