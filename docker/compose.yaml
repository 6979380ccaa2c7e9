# Airflow on PostgreSQL, with Grafana. Every secret comes from docker/.env: see docs/workers.md.
name: raiden-perf

x-postgres: &postgres
  image: docker.io/library/postgres:17
  user: postgres

x-environment: &environment
  # The driver reads the password from here, so it is in no URL.
  PGPASSWORD: ${DB_PASSWORD:?}
  RAIDEN_PERF_DB_URL: postgresql+psycopg://raiden@postgres/telemetry
  RAIDEN_PERF_CONFIG: /etc/raiden-perf/config.toml
  RAIDEN_PERF_SECRET: ${RAIDEN_PERF_SECRET:?}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://raiden@postgres/airflow
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC: postgresql+psycopg_async://raiden@postgres/airflow
  AIRFLOW__CORE__EXECUTOR: LocalExecutor
  AIRFLOW__CORE__PARALLELISM: "8"
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "False"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?}
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_API_SECRET:?}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?}

x-airflow: &airflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: airflow
  # A detached worker's supervisor needs a first process that reaps it.
  init: true
  restart: unless-stopped
  # The team's own variables, such as a destination's URL or a cloud's credentials.
  env_file: [{ path: airflow.env, required: false }]
  environment: *environment
  volumes:
    - state:/var/lib/raiden-perf
    - ./config:/etc/raiden-perf:ro
  depends_on:
    migrate: { condition: service_completed_successfully }

services:
  postgres:
    <<: *postgres
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      DB_PASSWORD: ${DB_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      # Over TCP, which is closed until the databases have been made.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      retries: 20

  migrate:
    <<: *airflow
    restart: "no"
    command: [sh, -c, airflow db migrate && raiden-perf db upgrade]
    depends_on:
      postgres: { condition: service_healthy }

  api-server:
    <<: *airflow
    environment:
      <<: *environment
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /home/raiden/passwords.json
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?}
    # Left to itself, Airflow would make up a password and print it into its log.
    command:
      - sh
      - -ec
      - |
        python -c 'import json, os; print(json.dumps({"admin": os.environ["ADMIN_PASSWORD"]}))' \
          > "$$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"
        exec airflow api-server
    ports: ["127.0.0.1:8080:8080"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]

  grafana-role:
    <<: *postgres
    command: [psql, --file, /role.sql]
    environment:
      PGHOST: postgres
      PGUSER: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      PGDATABASE: telemetry
      GRAFANA_DB_PASSWORD: ${GRAFANA_DB_PASSWORD:?}
    volumes:
      - ./grafana/role.sql:/role.sql:ro
    depends_on:
      migrate: { condition: service_completed_successfully }

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    user: "472"
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?}
      GRAFANA_DB_PASSWORD: ${GRAFANA_DB_PASSWORD:?}
      RAIDEN_PERF_DB_HOST: postgres:5432
      RAIDEN_PERF_DB_NAME: telemetry
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      grafana-role: { condition: service_completed_successfully }

volumes:
  grafana:
  postgres:
  state:
