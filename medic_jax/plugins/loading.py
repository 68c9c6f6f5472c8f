"""Imports plug-ins, which are named as modules or as `.py` files."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.plugins.code import Code, import_root, module_files
from medic_jax.plugins.registry import IMPORTING, REGISTRIES

Name = str | os.PathLike[str]


def load(names: Name | Iterable[Name]) -> tuple[str, ...]:
    """Imports each plug-in once. Returns names for them that work from any working directory."""
    names = [names] if isinstance(names, str | os.PathLike) else names
    located = tuple(dict.fromkeys(_locate(os.fspath(name)) for name in names))
    for name in located:
        token = IMPORTING.set(name)
        try:
            _import(name)
        except UserError:
            raise
        except Exception as error:  # It is the user's own code.
            last = traceback.extract_tb(error.__traceback__)[-1]
            is_placed = not isinstance(error, ImportError | SyntaxError)
            place = f" ({last.filename}, line {last.lineno})" * is_placed
            cause = f"{type(error).__name__}: {error}{place}"
            raise UserError(f"The plug-in {name} failed: {cause}") from error
        finally:
            IMPORTING.reset(token)
    return located


def _locate(name: str) -> str:
    if not name.endswith(".py"):
        if not all(part.isidentifier() for part in name.split(".")):
            raise UserError(f"A plug-in is a module's name or a .py file, not {name!r}.")
        return str(next(iter(module_files(Path.cwd(), name)), name))
    if not (file := Path(name).expanduser().absolute()).is_file():
        raise UserError(f"There is no plug-in {file}. Check its path.")
    return os.path.normpath(file)


def _import(name: str) -> None:
    if not name.endswith(".py"):
        importlib.import_module(name)
        return
    code, root = Code.read(Path(name)), import_root(Path(name))
    origins = (table.origin(key) for table in REGISTRIES.values() for key in table)
    if code.digest in {origin.code.digest for origin in origins if origin}:
        return  # It is the running script, or a copy of a file that has been imported.
    sys.path.insert(0, str(root))  # As for a script, so that it imports the files beside it.
    try:
        importlib.invalidate_caches()
        importlib.import_module(_module_name(code.name))
    finally:
        if sys.path.count(str(root)) > 1:
            sys.path.remove(str(root))
    for path, source in code.sources.items():  # The digest must be of the code that runs.
        if module := sys.modules.get(_module_name(path)):
            found = getattr(module, "__file__", None)
            if not (found and Path(found).read_bytes() == source):
                raise UserError(
                    f"{root / path} cannot be imported, because {module.__name__!r} already means "
                    f"{found or 'another module'}. Rename the file, or name only one of the two."
                )


def _module_name(path: Path) -> str:
    return ".".join(path.with_suffix("").parts).removesuffix(".__init__")
