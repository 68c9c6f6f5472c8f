"""Pretrained networks: finding and reading their weights, and running them in Flax."""
