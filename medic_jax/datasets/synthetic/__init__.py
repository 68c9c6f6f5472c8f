"""CLEVR-like pairs of scenes and their captions, ray traced from a seed."""
