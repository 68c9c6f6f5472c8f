"""Layers that are initialised, and compute, as their PyTorch namesakes do."""
