# yaml-language-server: $schema=daemon.schema.json
#
# A daemon on a cluster's network, with every part of the configuration in use.

listen: 0.0.0.0:8470
data_dir: /var/lib/xbaton
tls:
  cert_file: /etc/xbaton/tls/api.crt
  key_file: /etc/xbaton/tls/api.key
tokens:                            # The log says which of these asked for what.
  - {name: ml-team, file: /etc/xbaton/tokens/ml-team}
  - {name: prometheus, access: read, env: PROMETHEUS_TOKEN}
  - {name: vision, file: /etc/xbaton/tokens/vision, namespaces: [vision]}    # It sees no other jobs.

agents:                            # How to reach them: a token, and mutual TLS.
  token_file: /etc/xbaton/tokens/agents
  tenant_key_file: /etc/xbaton/tokens/tenant-key
  ca_file: /etc/xbaton/tls/ca.crt
  cert_file: /etc/xbaton/tls/coordinator.crt
  key_file: /etc/xbaton/tls/coordinator.key
  server_name: agent.xbaton.example

groups:
  train:
    service_addresses: ["w[0-3]:8471"]
  eval:
    kubernetes: {namespace: ml, label_selector: app=eval, port: 8471}
  all:                             # A group for each job that has the sidecar.
    kubernetes: {namespace_selector: xbaton/inject=true}
    per_job: true
  serving:
    dns: {name: serving.ml.example}
  lab:
    file: /etc/xbaton/lab-hosts
allowed_addresses:                 # What a request may name besides the groups' hosts.
  - 192.0.2.0/24
  - "*.ml.example:8471"

schedules:
  - name: spot-check
    group: train
    every: 15m
    jitter: 1m                     # So that it does not always meet the same checkpoint.
    sample: 2                      # Two hosts, chosen anew each time.
    labels: {purpose: baseline}
  - name: milestones
    group: train
    every_steps: 1000              # Steps 1000 to 1004, 2000 to 2004, and so on.
  - name: nightly
    group: train
    cron: "30 2 * * 1-5"
    timezone: Europe/Paris
    not_before: 2027-01-04
    not_after: 2037-01-01
    options:
      profiler_options: {duration_ms: 10s, host_tracer_level: 3}
      min_hosts: 3
      merge: false

triggers:
  - {name: watch, group: all}

storage: s3://ml-traces/xbaton     # Ended sessions move here.
repository_roots: [/shared/traces] # Where a request's repository_path may point.
retention: {max_age: 90d, max_count: 5000, max_bytes: 2TB}
limits: {max_hosts: 512, max_duration: 2m, max_queued: 20, max_body: 1MB}

webhook:
  url: https://alerts.ml.example/xbaton
  token_file: /etc/xbaton/tokens/webhook
drain_timeout: 25s
perfetto_url: https://perfetto.ml.example
