global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: outrigger
    # In compose, this name has one address for each running gateway.
    dns_sd_configs:
      - names: [gateway]
        type: A
        port: 9484
        refresh_interval: 15s
