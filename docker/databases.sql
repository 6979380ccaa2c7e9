-- Run once, as the superuser, when PostgreSQL's volume is new.
\getenv password DB_PASSWORD
CREATE ROLE raiden LOGIN PASSWORD :'password';
CREATE DATABASE airflow OWNER raiden;
CREATE DATABASE telemetry OWNER raiden;
REVOKE CONNECT ON DATABASE airflow FROM PUBLIC;
