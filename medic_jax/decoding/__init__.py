"""Greedy and beam search, each one compiled loop over a cached decoder."""
