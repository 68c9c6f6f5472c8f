"""The train step, its optimiser, the loop around it, and the folder of a run."""
