# `docker compose up` serves the extractor on 127.0.0.1:8000 and analyses on 127.0.0.1:8001.
# HOWDEEP_PUBLISHED_ON=0.0.0.0 opens both to the network, and then they need HOWDEEP_API_KEY.
# With no GPU, add deploy/compose.cpu.yml. docs/deployment.md has the rest.
name: howdeep

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  stop_grace_period: 2m
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # Rotates, unlike the default.
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all # The extractor shares every job among them.
            capabilities: [gpu]

x-settings: &settings # From the shell or from .env. An empty one has its default.
  HOWDEEP_PUBLISHED_ON: ${HOWDEEP_PUBLISHED_ON:-127.0.0.1}
  HOWDEEP_API_KEY: ${HOWDEEP_API_KEY:-}
  HOWDEEP_PRECISION: ${HOWDEEP_PRECISION:-}
  HOWDEEP_MODELS_GB: ${HOWDEEP_MODELS_GB:-}
  HOWDEEP_DOWNLOADS_GB: ${HOWDEEP_DOWNLOADS_GB:-}
  HOWDEEP_GRAPHS_GB: ${HOWDEEP_GRAPHS_GB:-}
  HOWDEEP_READOUTS_GB: ${HOWDEEP_READOUTS_GB:-}
  HOWDEEP_UPLOADS_GB: ${HOWDEEP_UPLOADS_GB:-}

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 60s

services:
  extractor:
    <<: *service
    command: [howdeep, serve, extractor, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      # The name that the analysis service uses; with a key, any name.
      HOWDEEP_ALLOWED_HOSTS: extractor${HOWDEEP_API_KEY:+,*}
      HOWDEEP_DEVICE: cuda # A GPU that is missing is an error, not a slow run.
      HOWDEEP_REDIS_URL: redis://redis:6379
    ports: ["${HOWDEEP_PUBLISHED_ON:-127.0.0.1}:8000:8000"]
    volumes: [weights:/data]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/ready', trust_env=False).raise_for_status()"]
    depends_on:
      redis: { condition: service_healthy }

  analysis:
    <<: *service # It shares the first GPU, on which it fits large readouts.
    hostname: analysis # A new container under the same name resumes its job at once.
    command: [howdeep, serve, analysis, --host, 0.0.0.0, --port, "8001"]
    environment:
      <<: *settings
      HOWDEEP_EXTRACTOR_URL: http://extractor:8000
    ports: ["${HOWDEEP_PUBLISHED_ON:-127.0.0.1}:8001:8001"]
    volumes: [jobs:/data]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8001/ready', trust_env=False).raise_for_status()"]
    depends_on:
      extractor: { condition: service_healthy }

  redis: # Only a cache: it evicts, saves nothing and is not published.
    image: redis:7.4.2-alpine
    user: redis
    restart: unless-stopped
    cap_drop: [ALL]
    command:
      - redis-server
      - --port
      - "6379"
      - --maxmemory
      - ${HOWDEEP_REDIS_MEMORY:-8gb}
      - --maxmemory-policy
      - allkeys-lru
      - --save
      - ""
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, -p, "6379", ping]

volumes:
  weights:
  jobs:
