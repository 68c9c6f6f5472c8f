"""Generates pairs of pictures with exact masks, types and nouns, to train `photos` on."""
