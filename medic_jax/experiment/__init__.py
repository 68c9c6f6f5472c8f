"""Whole runs: completing their settings, training and scoring them, and sweeps of many."""
