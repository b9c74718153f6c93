"""Searches for DFBP's weights and PDH's partition."""
