# A whole farm: the server, workers, PostgreSQL and an S3 store.
#
#     printf 'FARM_%s_PASSWORD=%s\n' DATABASE $(openssl rand -hex 16) STORE $(openssl rand -hex 16) >.env
#     docker compose up --wait --scale worker=3
#
# BUILDER_* variables in .env are settings for the server and the workers.
# docs/farm-operation.md has the rest.
name: builder-farm

x-service: &service
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  logging: { driver: local } # The default driver's logs grow without limit.

x-settings: &settings
  BUILDER_CONFIG_DIR: /etc/builder
  BUILDER_FARM_DATABASE: ${BUILDER_FARM_DATABASE:-postgresql://farm@database/farm}
  BUILDER_FARM_STORE: ${BUILDER_FARM_STORE:-s3://farm}
  BUILDER_FARM_S3_ENDPOINT: ${BUILDER_FARM_S3_ENDPOINT:-http://store:8333}
  BUILDER_FARM_S3_ACCESS_KEY_ID: &store-user ${BUILDER_FARM_S3_ACCESS_KEY_ID:-farm}
  BUILDER_FARM_S3_SECRET_ACCESS_KEY: &store-password ${FARM_STORE_PASSWORD:?choose one, and put it in .env}
  PGPASSWORD: &database-password ${FARM_DATABASE_PASSWORD:?choose one, and put it in .env}

x-builder: &builder
  <<: *service
  image: ${FARM_BUILDER_IMAGE:-} # If it is not set, the image is built from this clone.
  build:
    context: ../..
    args: { EXTRAS: "[farm,sign]" }
  user: "10001:10001"
  read_only: true
  tmpfs: [/tmp]
  env_file: [{ path: .env, required: false }]
  networks: [default, database, store]
  depends_on:
    database: { condition: service_healthy }
    store: { condition: service_healthy }

services:
  server:
    <<: *builder
    command: [farm, serve, --host=0.0.0.0, --port=8080]
    environment: *settings
    ports: ["${FARM_LISTEN:-127.0.0.1:8080}:8080"]
    healthcheck:
      test: [CMD, /opt/builder/bin/python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/healthz')"]
      interval: 10s
      start_period: 10m

  worker:
    <<: *builder
    command: [farm, worker]
    environment:
      <<: *settings
      BUILDER_FARM_SLOTS: ${BUILDER_FARM_SLOTS:-1} # The workers share one machine.
      BUILDER_FARM_HEARTBEAT_FILE: /tmp/heartbeat
    volumes: [cache:/var/cache/builder]
    # The sandbox needs no capability, no device and no Docker socket.
    security_opt:
      - no-new-privileges
      - seccomp=seccomp.json # Docker's own profile forbids namespaces and mounts.
      - apparmor=unconfined # Its AppArmor profile forbids mounts too.
      - systempaths=unconfined # Linux mounts a new /proc only if none of the old one is hidden.
    stop_grace_period: 1m # Keep it above the setting `grace`.
    healthcheck:
      test: find /tmp/heartbeat -mmin -1 | grep -q .
      interval: 10s
      start_period: 10m

  database:
    <<: *service
    image: ${FARM_DATABASE_IMAGE:-docker.io/library/postgres:17}
    command: [postgres, -c, max_connections=500] # A worker's slot uses up to ten.
    user: postgres
    environment:
      POSTGRES_USER: farm
      POSTGRES_PASSWORD: *database-password
      PGDATA: /var/lib/postgresql/data
    networks: [database]
    volumes: [database:/var/lib/postgresql/data]
    shm_size: 256m
    stop_signal: SIGINT # After SIGTERM, it would wait for its clients to leave.
    healthcheck:
      # Over TCP, since the image sets up a new database with a server that has only a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=farm]
      interval: 5s
      start_period: 10m

  store:
    <<: *service
    image: ${FARM_STORE_IMAGE:-docker.io/chrislusf/seaweedfs:4.18}
    entrypoint: [weed, server] # The image's own would reserve gigabytes of disk at once.
    command:
      - -dir=/data
      - -ip=127.0.0.1 # The parts behind the S3 gateway ask for no password.
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1000
      - -volume.max=1000
      - -volume.minFreeSpace=1GiB
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    user: seaweed
    environment:
      AWS_ACCESS_KEY_ID: *store-user
      AWS_SECRET_ACCESS_KEY: *store-password
    networks: [store]
    volumes: [store:/data]
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 10m

networks:
  database: { internal: true }
  store: { internal: true }

volumes:
  cache:
  database:
  store:
