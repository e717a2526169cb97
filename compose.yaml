# `docker compose up` serves the demo model on the CPU. docs/deploy.md covers other models, GPUs and scaling.
name: treespec

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  # Longer than the services drain.
  stop_grace_period: 45s

x-engine: &engine
  <<: *confined
  build: {context: ., dockerfile: deploy/Dockerfile, target: cpu}
  volumes: ["${MODELS:-models}:/models"]

x-options: &options
  TREESPEC_MODEL: ${MODEL:-/usr/share/treespec/demo/target}
  TREESPEC_DRAFTER: ${DRAFTER:-/usr/share/treespec/demo/drafter}
  # Replicas share the host, so none may size itself to all of it.
  TREESPEC_THREADS: ${THREADS:-1}
  TREESPEC_CACHE_TOKENS: ${CACHE_TOKENS:-16384}
  TREESPEC_DRAIN_SECONDS: "30"
  TREESPEC_METRICS: 0.0.0.0:9090
  HF_TOKEN:

x-health: &health
  interval: 5s
  # An answer waits for the model's current step.
  timeout: 35s
  retries: 3
  # Failures do not count while a model downloads and loads. The first success ends this period.
  start_period: 12h

services:
  verifier:
    <<: *engine
    command: [treespec-verifier]
    environment:
      <<: *options
      TREESPEC_LISTEN: 0.0.0.0:50052
    healthcheck:
      <<: *health
      test: [CMD, treespec, health, --server, "127.0.0.1:50052", --timeout, "30"]

  drafter:
    <<: *engine
    command: [treespec-drafter]
    environment:
      <<: *options
      TREESPEC_LISTEN: 0.0.0.0:50051
      TREESPEC_HTTP: 0.0.0.0:8000
      TREESPEC_SERVED_MODEL_NAME: ${MODEL:-demo}
      # The name stands for every replica.
      TREESPEC_VERIFIER: verifier:50052
    healthcheck:
      <<: *health
      test: [CMD, treespec, health, --server, "127.0.0.1:50051", --timeout, "30"]
    depends_on:
      verifier: {condition: service_healthy}

  proxy:
    <<: *confined
    build: {context: ., dockerfile: deploy/Dockerfile, target: proxy}
    environment:
      DRAFTERS: drafter
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:${GRPC_PORT:-50051}:50051
      - ${PUBLISH_ON:-127.0.0.1}:${HTTP_PORT:-8000}:8000
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/health"]
      interval: 5s
      start_period: 30s
    depends_on:
      drafter: {condition: service_healthy}

volumes:
  models:
