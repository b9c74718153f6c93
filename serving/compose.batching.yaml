# docker compose -f serving/compose.yaml -f serving/compose.batching.yaml up
#
# Merges requests into batches. One unreadable image then fails every request that it is merged with,
# so use it only where all callers check their images first, as RemoteEncoder does.
services:
  serving:
    command:
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=10
      - --enable_profiler=false
      - --enable_batching
      - --batching_parameters_file=/config/batching.config
