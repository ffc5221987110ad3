# Put POSTGRES_PASSWORD and REDIS_PASSWORD, each from `openssl rand -hex 20`, in deploy/.env,
# with any of AI-LAB's own settings. Then:
#   docker compose -f deploy/compose.yaml up -d && docker compose -f deploy/compose.yaml logs ailab
# The node `local` is the container. To look at real machines, run `ailab worker` on them.
name: ailab

services:
  ailab:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    hostname: ailab
    init: true
    restart: unless-stopped
    ports: ["${AILAB_LISTEN:-127.0.0.1}:8084:8084"]
    volumes: ["state:/var/lib/ailab"]
    env_file: .env
    environment:
      AILAB_DATABASE_URL: postgresql://ailab:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/ailab
      AILAB_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis
      AILAB_ALLOWED_HOSTS: ailab,${AILAB_ALLOWED_HOSTS:-}
      AILAB_QDRANT_URL: http://qdrant:6333
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
      qdrant: {condition: service_started}

  postgres:
    image: postgres:15
    restart: unless-stopped
    ports: ["${WORKERS_LISTEN:-127.0.0.1}:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: ailab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ailab]
      interval: 5s

  # Nothing in it needs saving: approved work is found again in the database.
  redis:
    image: redis:7
    restart: unless-stopped
    ports: ["${WORKERS_LISTEN:-127.0.0.1}:6379:6379"]
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]

  qdrant:
    image: qdrant/qdrant:v1.19.0
    restart: unless-stopped
    volumes: ["qdrant:/qdrant/storage"]
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"

volumes:
  state:
  postgres:
  qdrant:
