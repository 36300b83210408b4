# Outrigger with Prometheus and Grafana. Start from .env.example; docs/deploy.md has the steps.
name: outrigger

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-environment: &environment
  OUTRIGGER_CONFIG: /etc/outrigger/outrigger.toml
  OUTRIGGER_LOG_FORMAT: json
  OUTRIGGER_UPSTREAM: ${OUTRIGGER_UPSTREAM:-}
  OUTRIGGER_UPSTREAM_KEY: ${OUTRIGGER_UPSTREAM_KEY:-}
  OUTRIGGER_CLIENT_KEY: ${OUTRIGGER_CLIENT_KEY:-}
  OUTRIGGER_RPM: ${OUTRIGGER_RPM:-}
  OUTRIGGER_ADMIN_KEY: ${OUTRIGGER_ADMIN_KEY:?set it in .env, as .env.example shows}

x-gateway: &gateway
  <<: *service
  build:
    context: ..
    args: [BUILD_IMAGE, RUNTIME_IMAGE, CARGO_MIRROR]
  # Reaps the processes that MCP servers leave behind.
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  # server.shutdown_grace, 10 s to write the ledger, and a margin.
  stop_grace_period: 75s
  extra_hosts: ["host.docker.internal:host-gateway"]

# The folder, not the file: a mounted file stops following its original once an editor replaces that.
x-configuration: &configuration ./gateway:/etc/outrigger:ro

x-replica: &replica
  <<: *gateway
  profiles: [replicas]
  environment:
    <<: *environment
    STORE_URL: redis://:${REDIS_PASSWORD:?set it in .env, as .env.example shows}@redis:6379
  volumes: [*configuration]
  networks:
    # Prometheus and other containers find every replica under this name.
    default:
      aliases: [gateway]
    store:
  depends_on:
    redis:
      condition: service_healthy

services:
  gateway:
    <<: *gateway
    profiles: [single]
    environment:
      <<: *environment
      STORE_URL: sqlite
    volumes: [*configuration, "gateway-data:/data"]
    ports: ["127.0.0.1:8484:8484"]

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8484:8484"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8485:8484"]

  redis:
    <<: *service
    profiles: [replicas]
    image: ${REGISTRY:-docker.io}/library/redis:8.2-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:-}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 60s
    volumes: ["redis-data:/data"]
    networks: [store]

  prometheus:
    <<: *service
    image: ${REGISTRY:-docker.io}/prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus-data:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *service
    image: ${REGISTRY:-docker.io}/grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, as .env.example shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outrigger.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-data:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

networks:
  store:
    internal: true

volumes:
  gateway-data:
  redis-data:
  prometheus-data:
  grafana-data:
