apiVersion: 1

datasources:
  - name: raiden-perf
    uid: raiden-perf
    type: postgres
    url: $RAIDEN_PERF_DB_HOST
    user: raiden_grafana
    # Grafana does not start with two defaults, and a team's own has one already.
    isDefault: false
    editable: false
    jsonData:
      database: $RAIDEN_PERF_DB_NAME
      # The database is on the compose file's own network. Use verify-full for one elsewhere.
      sslmode: disable
      postgresVersion: 1500
    secureJsonData:
      password: $GRAFANA_DB_PASSWORD
