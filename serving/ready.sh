#!/usr/bin/env bash
# Succeeds if a model answers a real prediction: serving/ready.sh MODEL [PORT]
# It needs only bash, because the server's image has no curl.
set -eu
body='{"instances": [{"b64": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgYGAAAAAEAAH2FzhVAAAAAElFTkSuQmCC"}]}'  # a PNG of one pixel
exec 3<>"/dev/tcp/127.0.0.1/${2:-8501}"
printf 'POST /v1/models/%s:predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s' \
  "${1:?give the name of a model}" "${#body}" "$body" >&3
read -r -t 10 _ status _ <&3
cat <&3 >/dev/null
[ "$status" = 200 ]
