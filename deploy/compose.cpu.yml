# For a machine with no NVIDIA GPU:
#   docker compose -f docker-compose.yml -f deploy/compose.cpu.yml up
services:
  extractor:
    deploy: !reset {}
    environment:
      HOWDEEP_DEVICE: cpu
  analysis:
    deploy: !reset {}
