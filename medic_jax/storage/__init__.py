"""Runs, checkpoints and exported models on disk."""
