"""The parts of `versus_release.py`.

`release`, `worker` and `workload` also run in the peer's interpreter, so they import nothing but
PyTorch, NumPy and each other.
"""
