"""A user's own pairs, from a manifest."""
