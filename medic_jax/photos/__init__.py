"""The `photos` model, which says what changed between two photographs with no training."""
