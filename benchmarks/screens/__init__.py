"""Pairs of real pages rendered by Chromium, scored beside pixelmatch and odiff."""
