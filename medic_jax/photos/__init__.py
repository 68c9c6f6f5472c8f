"""The `photos` model: a trained MEDIC that describes changes between two photographs."""
