"""The parts of `Captioner`: its results, their regions, and drawings of them."""
