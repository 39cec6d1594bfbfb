services:
  fabsleuth:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    ports: ["8000:8000"]
    environment:
      - FABSLEUTH_MODEL
      - FABSLEUTH_MODEL_URL
      - FABSLEUTH_MODEL_KEY
    volumes: ["data:/data"]

volumes:
  data:
