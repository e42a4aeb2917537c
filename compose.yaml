# docs/deployment.md says how to use this.
x-treebank: &treebank
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    TREEBANK_LANGUAGE: ${TREEBANK_LANGUAGE:?set it in .env to a code such as en}
    TREEBANK_DATABASE_URL: postgresql://treebank:${POSTGRES_PASSWORD:?set it in .env to letters and digits}@postgres/treebank
    TREEBANK_BROKER_URL: redis://redis:6379/0
    TREEBANK_PUBLIC_URL: ${TREEBANK_PUBLIC_URL:-}
    # A proxy on the host connects through Docker's gateway, whose address varies. Trusting any peer is safe
    # only while the port is published on 127.0.0.1.
    TREEBANK_TRUSTED_PROXY: ${TREEBANK_TRUSTED_PROXY:-*}
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }

services:
  web:
    <<: *treebank
    command: [--log-format, json, serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["project:/project", "encoders:/home/treebank/.cache"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 30s

  worker:
    <<: *treebank
    command: [--log-format, json, worker, --queue, parsing]
    scale: 0

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: treebank
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, treebank]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, ""]

volumes:
  database:
  encoders:
  project:
