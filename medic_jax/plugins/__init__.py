"""Plug-ins: a user's modules that add an expert, a loss, a backbone, an extractor or a dataset."""

from medic_jax.plugins.loading import load
from medic_jax.plugins.registry import SETTINGS, Origin, Registry, origin_of

__all__ = ["SETTINGS", "Origin", "Registry", "load", "origin_of"]
