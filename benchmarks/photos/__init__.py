"""How the `photos` model is measured, and how its data files are made."""
