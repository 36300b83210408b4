apiVersion: 1
providers:
  - name: Outrigger
    type: file
    options:
      path: /etc/grafana/dashboards
