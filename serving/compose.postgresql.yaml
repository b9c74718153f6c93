# Two replicas of `reid-zoo serve` on one gallery in PostgreSQL. See docs/postgresql.md.
#
#   export PGPASSWORD=$(openssl rand -hex 16) REID_ZOO_TOKEN=$(openssl rand -hex 16)  # keep both
#   docker compose -f serving/compose.postgresql.yaml up
name: reid-zoo-gallery

x-gallery: &gallery postgresql://reid@database/reid

x-client: &client
  build:
    context: ..
    dockerfile_inline: |
      FROM python:3.12-slim
      COPY pyproject.toml README.md LICENSE /source/
      COPY reid_zoo /source/reid_zoo
      RUN pip install --no-cache-dir "/source[postgresql]"
  environment:
    PGPASSWORD: &password ${PGPASSWORD:?set PGPASSWORD to a password for the database}
    REID_ZOO_TOKEN: ${REID_ZOO_TOKEN:?set REID_ZOO_TOKEN to 16 or more characters for callers to send}
    HOME: /tmp  # for the caches
  user: "65534:65534"
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]

x-replica: &replica
  <<: *client
  command: [reid-zoo, serve, --gallery, *gallery, --writable, --host, 0.0.0.0]
  depends_on:
    create: {condition: service_completed_successfully}
  restart: unless-stopped

services:
  database:  # it publishes no port, so only these services reach it
    image: pgvector/pgvector:pg17
    command: [postgres, -c, shared_buffers=1GB]
    environment:
      POSTGRES_USER: reid
      POSTGRES_PASSWORD: *password
    volumes:
      - gallery:/var/lib/postgresql/data
    healthcheck:  # over TCP, which the image opens only once it has set the database up
      test: [CMD, pg_isready, --host=127.0.0.1, --username=reid]
      interval: 5s
      start_period: 60s
    shm_size: 256mb
    restart: unless-stopped

  create:  # makes the gallery, with the default model, unless it exists
    <<: *client
    command: [python, -c, "import sys, reid_zoo; print(reid_zoo.Gallery(sys.argv[1]))", *gallery]
    depends_on:
      database: {condition: service_healthy}

  replica1:
    <<: *replica
    ports: ["127.0.0.1:8501:8501"]

  replica2:
    <<: *replica
    ports: ["127.0.0.1:8502:8501"]

volumes:
  gallery:
