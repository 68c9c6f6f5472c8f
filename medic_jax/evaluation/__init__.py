"""Scores for captions: the COCO metrics, overall and per type, and change-aware accuracy."""
