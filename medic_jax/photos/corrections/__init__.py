"""Learns from a user's corrections what to make of the regions that `photos` finds."""
