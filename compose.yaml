# Redpanda, its console and Tekhen on one machine. docs/operate/topics.md says how to run it.
name: tekhen

x-node: &node
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    TEKHEN_KAFKA: redpanda:9092
    TEKHEN_CLUSTER_SECRET: ${TEKHEN_CLUSTER_SECRET:?make one with `openssl rand -hex 32`}
    OBELISK_API_TOKEN: ${OBELISK_API_TOKEN:?make one with `openssl rand -hex 32`}
    # Where callback URLs point. The nodes that make them have no listener of their own.
    OBELISK__WEBHOOKS__PUBLIC_URL: ${PUBLIC_URL:-http://127.0.0.1:9090}
  depends_on:
    redpanda:
      condition: service_healthy

services:
  redpanda:
    image: redpandadata/redpanda:v26.1.14
    restart: unless-stopped
    # The image's own configuration has developer mode on. rpk then skips fsync and turns on write caching
    # before it applies `--set`, so turning the mode off is not enough: each has to be undone by name.
    command:
      - redpanda
      - start
      - --smp=1
      - --memory=2G
      - --reserve-memory=0M
      - --overprovisioned
      - --check=false
      - --unsafe-bypass-fsync=false
      - --kafka-addr=internal://0.0.0.0:9092,external://0.0.0.0:19092
      - --advertise-kafka-addr=internal://redpanda:9092,external://127.0.0.1:19092
      - --set
      - redpanda.developer_mode=false
      - --set
      - redpanda.write_caching_default=false
      - --set
      - redpanda.auto_create_topics_enabled=false
    ports:
      - 127.0.0.1:19092:19092
    volumes:
      - redpanda:/var/lib/redpanda/data
    healthcheck:
      test: [CMD, rpk, cluster, health, --exit-when-healthy]
      interval: 5s
      timeout: 5s
      start_period: 60s

  console:
    image: redpandadata/console:v3.1.0
    restart: unless-stopped
    environment:
      KAFKA_BROKERS: redpanda:9092
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/admin/health"]
      interval: 5s
      timeout: 5s
      start_period: 30s
    depends_on:
      redpanda:
        condition: service_healthy

  # The one node with a published port. The image's own health check asks /readyz.
  gateway:
    <<: *node
    command: [server, run, --roles, gateway, -d, /app/deployment.toml]
    ports:
      - 127.0.0.1:5005:5005
      - 127.0.0.1:9090:9090
    volumes:
      - ${DEPLOYMENT_DIR:-./examples/trip}:/app:ro
      - gateway:/data

  # As many as you like: docker compose up --scale node=3
  node:
    <<: *node
    command: [server, run, --roles, "processor,worker"]
    scale: 2
    volumes:
      - /data # Unnamed, so that each replica has its own: a data folder serves one node.

volumes:
  redpanda:
  gateway:
