"""The configs and tables that come with the package, by name."""

from pathlib import Path

from medic_jax.errors import unknown_choice


def shipped(folder: str) -> Path:
    """A wheel has the folder inside the package, and a checkout has it alongside."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def shipped_config(name: str) -> Path:
    known = {path.stem: path for path in sorted(shipped("configs").glob("*.py"))}
    if name not in known:
        raise unknown_choice("config", name, known)
    return known[name]
