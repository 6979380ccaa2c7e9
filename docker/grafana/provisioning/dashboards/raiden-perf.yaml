apiVersion: 1

providers:
  - name: raiden-perf
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
