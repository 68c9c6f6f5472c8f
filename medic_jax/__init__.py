"""Change captioning with change-type experts (MEDIC) in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medic_jax.api import Captioner, Result
    from medic_jax.errors import UserError
    from medic_jax.models.medic import Medic
    from medic_jax.text.taxonomy import Taxonomy

__version__ = "0.1.0"
__all__ = ["Captioner", "Medic", "Result", "Taxonomy", "UserError"]

_HOMES = {
    "Captioner": "api",
    "Medic": "models.medic",
    "Result": "api",
    "Taxonomy": "text.taxonomy",
    "UserError": "errors",
}


def __getattr__(name: str) -> Any:
    """Imports JAX only once something that needs it is asked for."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
