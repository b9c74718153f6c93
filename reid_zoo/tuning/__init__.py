"""Searches for DFBP's weights and PDH's partition."""

import reid_zoo.training  # noqa: F401  (it must come before Keras, or trials cannot train in bfloat16)
