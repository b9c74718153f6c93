"""Decisions on arrays of codes: distances, re-ranking, calibration and identity."""
