"""Losses, recipes and the training loop."""

import os
import sys

if "tensorflow" not in sys.modules:
    # TensorFlow reads this once. Without it, some processors that have bfloat16 do not use it.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
