"""The `photos` model, which describes changes between two photographs without training."""
