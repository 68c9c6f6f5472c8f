"""Loads a pretrained model's `tokenizer.json`."""

import json
from collections.abc import Mapping
from typing import Any

from medic_jax.errors import UserError


def build_tokenizer(rules: Mapping[str, Any]) -> Any:
    """Builds a tokeniser from the file's contents. Raises `ValueError` if they are invalid."""
    try:
        import tokenizers  # Imported here, so that the models that do not use it run without it.
    except ImportError as error:
        raise UserError("This model needs a library: pip install tokenizers") from error
    try:
        engine: Any = tokenizers.Tokenizer.from_str(json.dumps(rules))
        return engine if hasattr(engine, "encode") else engine.compile()  # For tokenizers 1.0+.
    except Exception as error:  # The tokenizers package raises nothing narrower.
        raise ValueError(str(error)) from error
