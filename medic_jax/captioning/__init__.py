"""The parts of `Captioner`: its models, their results and regions, and drawings of those."""
