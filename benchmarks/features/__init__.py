"""The speed and memory of every feature, as whole processes."""
