-- Grafana's database role: it can read the views and nothing else.
-- Run it with psql 15 or later after each `raiden-perf db upgrade`, which may add views.
\set ON_ERROR_STOP on
\getenv password GRAFANA_DB_PASSWORD

BEGIN;
SELECT 'CREATE ROLE raiden_grafana'
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'raiden_grafana') \gexec
ALTER ROLE raiden_grafana LOGIN PASSWORD :'password';
ALTER ROLE raiden_grafana SET default_transaction_read_only = on;
ALTER ROLE raiden_grafana SET statement_timeout = '60s';

SELECT format('GRANT CONNECT ON DATABASE %I TO raiden_grafana', current_database()) \gexec
SELECT format('GRANT USAGE ON SCHEMA %I TO raiden_grafana', current_schema()) \gexec
SELECT format('GRANT SELECT ON %I TO raiden_grafana', viewname)
FROM pg_views WHERE schemaname = current_schema() AND viewname LIKE 'v\_%' \gexec
COMMIT;
