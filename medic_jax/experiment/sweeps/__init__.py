"""A table of results as a job: its file, the runs behind it, running them, and their comparison."""
