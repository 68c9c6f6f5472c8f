"""Keeps the import paths and names of earlier releases working. Nothing else imports from here.

`names.py` lists them. An import hook applies the lists, so that no module has to carry aliases.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import operator
import pkgutil
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from medic_jax.compat.names import ADAPTERS, ATTRIBUTES, KEYWORDS, MODULES, NAMES

_ROOT = "medic_jax."


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith(_ROOT):
            return None
        name = fullname.removeprefix(_ROOT)
        for old, new in MODULES.items():
            if name == old or name.startswith(f"{old}."):
                moved_to = _ROOT + new + name.removeprefix(old)
                if importlib.util.find_spec(moved_to):
                    return importlib.machinery.ModuleSpec(fullname, _Alias(moved_to))
        if name not in {*NAMES, *ATTRIBUTES, *KEYWORDS, *ADAPTERS}:
            return None
        spec = importlib.machinery.PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:  # Only its old names are left.
            return importlib.machinery.ModuleSpec(fullname, _OldNames(fullname, __file__, True))
        spec.loader = _OldNames(fullname, spec.origin, False)
        return spec


class _Alias(importlib.abc.Loader):
    """Gives the module at its new path, and not a copy."""

    def __init__(self, moved_to: str) -> None:
        self._moved_to = moved_to

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._moved_to)


class _OldNames(importlib.machinery.SourceFileLoader):
    """Loads a module as usual, and then adds its old names."""

    def __init__(self, fullname: str, path: str, is_gone: bool) -> None:
        super().__init__(fullname, path)
        self._is_gone = is_gone

    def exec_module(self, module: ModuleType) -> None:
        if not self._is_gone:
            super().exec_module(module)
        name = self.name.removeprefix(_ROOT)
        vars(module)["__getattr__"] = functools.partial(_forward, name)
        for table, patch in ((ATTRIBUTES, _alias), (KEYWORDS, _rename), (ADAPTERS, _adapt)):
            for path, target in table.get(name, {}).items():
                owner, attribute = path.split(".")
                patch(getattr(module, owner), attribute, target)


def _forward(module: str, name: str) -> Any:
    if name not in NAMES.get(module, {}):
        raise AttributeError(f"module {_ROOT + module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_ROOT + NAMES[module][name])


def _alias(owner: Any, old: str, new: Any) -> None:
    """A method keeps its function, so that Flax's `apply(method=...)` still finds it."""
    method = vars(owner).get(new)
    setattr(owner, old, method if callable(method) else property(operator.attrgetter(new)))


def _rename(owner: Any, name: str, keywords: Any) -> None:
    def adapter(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # The old name wins, since `dataclasses.replace` passes the new one too.
        renamed = {new: kwargs.pop(old) for old, new in keywords.items() if old in kwargs}
        return function(*args, **kwargs | renamed)

    _adapt(owner, name, adapter)


def _adapt(owner: Any, name: str, adapter: Any) -> None:
    original = vars(owner)[name]
    function: Callable[..., Any] = getattr(original, "__func__", original)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        found = adapter if callable(adapter) else pkgutil.resolve_name(_ROOT + adapter)
        return found(function, *args, **kwargs)

    setattr(owner, name, call if function is original else type(original)(call))


sys.meta_path.insert(0, _Finder())
