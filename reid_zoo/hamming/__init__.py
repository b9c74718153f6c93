"""Hamming distances, the search kernels and HammingIndex."""
