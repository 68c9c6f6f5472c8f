"""Measurements of speed, and checks that need more than the test suite has."""
