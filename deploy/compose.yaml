# A head and two workers on one Docker host.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build --detach --wait
#   docker compose -f deploy/compose.yaml exec head \
#       skerry run /opt/skerry/configs/quickstart.toml --address auto --out /results/demo
#   docker compose -f deploy/compose.yaml cp head:/results/demo .
name: skerry

x-node: &node
  image: skerry:0.3.0
  init: true
  restart: unless-stopped
  shm_size: 2gb # Ray's object store
  networks: [ray]
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random secret}

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The head reserves its CPU for the coordinator.
    command: ray start --head --port=6379 --num-cpus=0 --object-store-memory=2000000000 --block
    volumes:
      - results:/results
      - ${SKERRY_DATA:-../configs}:/data:ro # your data and configs; workers need neither
    healthcheck:
      test: [CMD, ray, health-check, --address, "head:6379"]
      interval: 10s
      timeout: 10s
      retries: 6

  worker:
    <<: *node
    pull_policy: never # The head service builds the image.
    command: ray start --address=head:6379 --num-cpus=${WORKER_CPUS:-2} --object-store-memory=2000000000 --block
    depends_on:
      head:
        condition: service_healthy
    deploy:
      replicas: ${WORKERS:-2}

networks:
  ray:
    internal: true # no external connectivity and no published port

volumes:
  results:
