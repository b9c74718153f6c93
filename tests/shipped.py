"""The zoo models that tests load."""

import os

import reid_zoo

# `fusion_large` needs a download of 350 MB and minutes of computing, so it runs only on request.
LOADED = [
    name for name in reid_zoo.list_models() if name != "fusion_large" or os.getenv("REID_ZOO_TEST_LARGE")
]
