"""Trained models: their files, cards and engines."""
