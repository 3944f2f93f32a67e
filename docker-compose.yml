# The whole system on one machine, reachable from that machine only. docs/deployment.md has the rest.
#
#   echo "SQUADSENSE_KEYS__ADMIN=$(openssl rand -hex 24)" >> .env
#   docker compose up --build --wait

x-squadsense: &squadsense
  build: {context: ., dockerfile: deploy/Dockerfile, target: cpu}
  env_file: .env
  environment: &connections
    SQUADSENSE_KAFKA: kafka:19092
    SQUADSENSE_REDIS: redis://redis:6379
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/readyz', trust_env=False).raise_for_status()"]
    interval: 10s
    timeout: 10s
    start_period: 240s # Kafka may be slow to start
  restart: unless-stopped
  init: true
  stop_grace_period: 15s # draining takes up to 10
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *squadsense
    command: [gateway]
    environment:
      <<: *connections
      SQUADSENSE_KEYS__ADMIN: ${SQUADSENSE_KEYS__ADMIN:?put an API key in .env, as the top of docker-compose.yml shows}
      SQUADSENSE_ARCHIVE: /var/lib/squadsense/archive
    volumes: ["archive:/var/lib/squadsense"]
    ports: ["127.0.0.1:8080:8080"]

  styles:
    <<: *squadsense
    command: [worker, styles]

  formations:
    <<: *squadsense
    command: [worker, formations]

  archive:
    <<: *squadsense
    command: [worker, archive]
    environment:
      <<: *connections
      SQUADSENSE_ARCHIVE: /var/lib/squadsense/archive
    volumes: ["archive:/var/lib/squadsense"]

  formations-gpu:
    <<: *squadsense
    profiles: [gpu]
    build: {context: ., dockerfile: deploy/Dockerfile, target: cuda}
    command: [worker, formations, --device, cuda] # with auto, a missing GPU would go unnoticed
    networks:
      default: {aliases: [formations]} # the name that Prometheus looks up
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  kafka:
    image: apache/kafka:4.1.2
    environment:
      # The image drops all of its default properties once any is set here.
      CLUSTER_ID: c3F1YWRzZW5zZS1zdGFjaw
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A client reconnects to the address that it is told, so containers and the host each need a listener.
      KAFKA_LISTENERS: CONTAINERS://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      # squadsense creates its topics. One made by an early producer would lack their partitions and timestamps.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 30s

  redis:
    image: redis:7.2
    # Offsets are committed once Redis has a write, so Redis must neither lose one nor evict it.
    command: [
      redis-server, --appendonly, "yes", --appendfsync, always, --auto-aof-rewrite-min-size, 512mb,
      --maxmemory-policy, noeviction, --dir, /data,
    ]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"] # it answers LOADING until its file is read
      interval: 5s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 30s
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/squadsense.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s
    restart: unless-stopped

volumes:
  archive:
  kafka:
  redis:
  prometheus:
  grafana:
