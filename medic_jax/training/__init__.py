"""The train step, its optimiser, and the loop around it."""
