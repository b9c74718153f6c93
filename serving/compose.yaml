# docker compose -f serving/compose.yaml up
services:
  serving:
    image: tensorflow/serving:2.20.0
    platform: linux/amd64  # the only one that the image is built for
    command:
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=10
      - --enable_profiler=false
    ports:  # loopback only: the server has no authentication
      - 127.0.0.1:8500:8500  # gRPC
      - 127.0.0.1:8501:8501  # REST
    volumes:
      - ../savedmodels:/models:ro
      - .:/config:ro
    healthcheck:
      test: [CMD, bash, /config/ready.sh, fusion]
      start_period: 60s
    user: "65534:65534"
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
