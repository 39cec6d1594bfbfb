# Two servers and a worker on one PostgreSQL and one workspace folder. See docs/scaling.md.
x-fabsleuth: &fabsleuth
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  environment:
    - FABSLEUTH_DATABASE__URL=postgresql://fabsleuth@postgresql/fabsleuth
    - FABSLEUTH_DATABASE__PASSWORD=${FABSLEUTH_DATABASE__PASSWORD:?Choose a password for the database}
    - FABSLEUTH_MODEL
    - FABSLEUTH_MODEL_URL
    - FABSLEUTH_MODEL_KEY
  volumes: ["data:/data"]
  depends_on:
    postgresql:
      condition: service_healthy

services:
  fabsleuth:
    <<: *fabsleuth
    ports: ["8000:8000"]
  second:
    <<: *fabsleuth
    ports: ["8002:8000"]
  worker:
    <<: *fabsleuth
    command: [worker]
    healthcheck:
      disable: true
  postgresql:
    image: postgres:18
    restart: unless-stopped
    environment:
      - POSTGRES_USER=fabsleuth
      - POSTGRES_PASSWORD=${FABSLEUTH_DATABASE__PASSWORD:?Choose a password for the database}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, fabsleuth]
      interval: 5s
    volumes: ["postgresql:/var/lib/postgresql"]

volumes:
  data:
  postgresql:
