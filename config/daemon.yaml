# yaml-language-server: $schema=daemon.schema.json
#
# A daemon for one team on one machine: `xbaton serve --config daemon.yaml`.
# Saving this file reloads it. `xbaton check daemon.yaml` prints the next firing times.

listen: 127.0.0.1:8470
data_dir: ./data                   # Traces and the database. `xprof --logdir data` opens it.

groups:
  train:
    service_addresses: [w0:8471, w1:8471]

# XProf's Capture button, pointed here, captures the whole group.
profiler_listen: 127.0.0.1:8472
profiler_group: train

schedules:
  - name: hourly
    group: train
    every: 1h
    options:
      profiler_options: {duration_ms: 2s}
      max_session_duration_ms: 1m

# Diagnose a hang, a death, a stall or a drift as soon as an agent reports it.
triggers:
  - {name: watch, group: train}

retention:
  max_age: 14d
  max_bytes: 50GB
