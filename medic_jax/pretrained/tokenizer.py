"""Loads a pretrained model's `tokenizer.json`."""

import json
from collections.abc import Mapping
from typing import Any

import tokenizers


def build_tokenizer(rules: Mapping[str, Any]) -> Any:
    """Builds a tokeniser from the file's contents. Raises `ValueError` if they are invalid."""
    try:
        engine: Any = tokenizers.Tokenizer.from_str(json.dumps(rules))
        return engine if hasattr(engine, "encode") else engine.compile()  # For tokenizers 1.0+.
    except Exception as error:  # The tokenizers package raises nothing narrower.
        raise ValueError(str(error)) from error
