"""Codes, Hamming search and galleries."""
