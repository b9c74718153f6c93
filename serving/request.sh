#!/bin/sh
# Prints one image's code, in base64: serving/request.sh IMAGE [MODEL_URL]
set -eu
image=$(base64 < "${1:?give an image file}")
printf '{"instances": [{"b64": "%s"}]}' "$(printf %s "$image" | tr -d '\n')" |
  curl --silent --show-error --fail-with-body --data-binary @- \
    "${2:-http://127.0.0.1:8501/v1/models/fusion}:predict"
