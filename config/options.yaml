# Options for `xbaton capture --options`. Only the addresses are needed; the rest shows the defaults.
# `xbaton check options.yaml` validates this file without contacting a host.

service_addresses:            # Agents or stock profiler servers, in any mix.
  - w0:8471
  - w1:8471
  - "[::1]:9012"              # YAML needs quotes around IPv6.

max_session_duration_ms: 10m2s  # From the start until the last trace is in. 0: no limit.
delay_ms: 0                   # Start this much later.

profiler_options:
  duration_ms: 2s             # 0: until Ctrl-C.
  host_tracer_level: 2        # 0 off, 1 annotations, 2 plus expensive ops, 3 plus cheap ops.
  device_tracer_level: 1      # 0 off, 1 on.
  python_tracer_level: 0      # 1 records every Python call, and slows the job.
  device_type: UNSPECIFIED    # Or CPU, GPU, TPU, PLUGGABLE_DEVICE.
  include_dataset_ops: false
  enable_hlo_proto: true
  repository_path: ""         # Where to save, unless --out is given.
