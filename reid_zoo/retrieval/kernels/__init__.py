"""Compiled Hamming kernels. numba's cache misses edits to another file: delete __pycache__ after one."""
