"""Datasets of image pairs, prepared with TFDS."""
