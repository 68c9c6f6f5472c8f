"""Layers that match their PyTorch counterparts in initialisation and computation."""
