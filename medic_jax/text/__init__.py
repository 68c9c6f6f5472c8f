"""Taxonomies of change types, vocabularies and parts of speech."""
