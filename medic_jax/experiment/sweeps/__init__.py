"""Sweeps: plan, run and compare the experiments for each row ("arm") of a results table."""
