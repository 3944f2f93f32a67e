global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

# Compose's DNS gives an address for each replica, where a static target would reach only one of them.
scrape_configs:
  - job_name: squadsense-gateway
    dns_sd_configs: [{names: [gateway], type: A, port: 8080}]
  - job_name: squadsense-styles
    dns_sd_configs: [{names: [styles], type: A, port: 8080}]
  - job_name: squadsense-formations
    dns_sd_configs: [{names: [formations], type: A, port: 8080}]
  - job_name: squadsense-archive
    dns_sd_configs: [{names: [archive], type: A, port: 8080}]
