"""The source of a user's module and of the local modules that it imports, and its digest."""

import ast
import dataclasses
import hashlib
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Code:
    """What a file and its local imports held when they were read.

    Attributes:
        sources: Each file's bytes, by its path from `import_root(file)`.
        digest: A hash that ignores comments, docstrings, formatting, paths and Python's version.
    """

    file: Path
    sources: Mapping[Path, bytes]
    digest: str

    @classmethod
    def read(cls, file: Path) -> "Code":
        root, sources, trees, waiting = import_root(file), {}, [], [file]
        while waiting:
            if (name := waiting.pop().relative_to(root)) not in sources:
                sources[name] = (root / name).read_bytes()
                tree = ast.parse(sources[name], name)
                trees.append(repr(_meaning(tree)))
                waiting += _local_imports(tree, root, name)
        return cls(file, sources, hashlib.sha256("".join(sorted(trees)).encode()).hexdigest()[:16])

    @property
    def name(self) -> Path:
        return next(iter(self.sources))


def import_root(file: Path) -> Path:
    """The folder that must be on `sys.path` for `file` to be imported, as part of its package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def module_files(root: Path, module: str) -> list[Path]:
    """The files under `root` that could be the dotted name `module`."""
    path = root.joinpath(*module.split("."))
    return [x for x in (path / "__init__.py", Path(f"{path}.py")) if module and x.is_file()]


def _local_imports(tree: ast.AST, root: Path, name: Path) -> Iterator[Path]:
    package = ".".join(name.parent.parts)
    modules = [package]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(name.parent.parts):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    is_installed = root.name in ("site-packages", "dist-packages")  # Its neighbours are libraries.
    for module in modules:
        top = module.partition(".")[0]
        if top == name.parts[0] or not (is_installed or top == "medic_jax"):
            yield from module_files(root, module)


def _meaning(node: Any) -> Any:
    """Like `ast.dump`, but without docstrings, or the empty fields that a newer Python adds."""
    if isinstance(node, list):
        is_text = [isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant) for x in node]
        return [_meaning(x) for x, skip in zip(node, is_text, strict=True) if not skip]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _meaning(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, {name: x for name, x in fields.items() if x not in (None, [])}
