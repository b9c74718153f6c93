"""Keras networks: backbones, PDH, DFBP and fusion."""
