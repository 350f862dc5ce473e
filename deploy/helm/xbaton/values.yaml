# docs/kubernetes.md walks through an installation.

# As built from deploy/Dockerfile. The tag defaults to the chart's appVersion.
image:
  repository: xbaton
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's configuration, as in docs/configuration.md. An upgrade that changes only this
# restarts nothing. The chart itself sets listen, data_dir, tls, database, storage and injector.
# An entry of `tokens` with neither `file` nor `env` gets the key token-NAME of the API's Secret.
config: {}

# The coordinator may list pods and write Events in these namespaces, and in those that config.groups
# name. If there are none, in the release's own. Each gets a copy of the agents' shared token.
jobNamespaces: []

# The admission webhook, which adds the sidecar to each new pod that has the label xbaton/inject=true,
# or whose namespace has. It needs rights in the whole cluster, which docs/kubernetes.md lists.
injector:
  enabled: false
  # Add the groups `all` (labelled namespaces) and `labelled` (labelled pods elsewhere), each with
  # per_job and a trigger of its name. A group or trigger of that name in `config` replaces it.
  watchJobs: true
  # Let a pod ask for the rights with which its sidecar takes stacks from outside. See docs/sidecar.md.
  allowOutsideStacks: false
  sidecar:
    # If empty, the coordinator's. A pod that cannot pull this image does not start.
    image: ""
    # Names of Secrets that are added to each pod's own. Each job namespace needs a copy.
    imagePullSecrets: []
    port: 8471
    quota: 4GB
    memory: 2GiB
    # With agents.tlsSecret: the agents' own Secret, of which each job namespace needs a copy.
    tlsSecret: ""
  certificate:
    # Have cert-manager issue and renew it. Otherwise the chart makes one, and keeps it across upgrades.
    certManager: false
    # With certManager: an issuer of yours, which must fill in ca.crt. If empty, the chart adds one.
    issuerRef: {}
    # How long the chart's certificate lasts or, with certManager, the authority that the chart adds.
    days: 3650
    # Change it to renew the chart's certificate.
    generation: 1
  # A private GKE cluster lets its API server reach this one. On Fargate choose another.
  port: 10250
  # How long the API server waits for an answer, before it admits the pod as it is.
  timeoutSeconds: 3
  # Who may reach that port, as a NetworkPolicy's peers: the API server's ipBlock. If empty, everyone.
  from: []

api:
  # A Secret with the keys `token` (full access) and `read-token`. If empty, one is generated.
  tokenSecret: ""
  # A Secret with tls.crt and tls.key, which makes the API HTTPS.
  tlsSecret: ""

agents:
  # A Secret with the key `token`, of which each job namespace needs a copy. If empty, all are generated.
  tokenSecret: ""
  # A Secret whose `key` each namespace's own token is derived from. If empty, one is generated.
  tenantKeySecret: ""
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS with sidecars injected with --tls-secret.
  tlsSecret: ""
  # The name in the agents' certificate, since pods are reached by address.
  serverName: xbaton-agent

# Several share the groups among them, and need both database.secret and storage.url.
replicas: 1

database:
  # A Secret whose key `url` is postgresql://... If empty, the history is in SQLite on the volume.
  secret: ""

storage:
  # An s3:// or gs:// URL for the traces. If empty, they stay on the volume.
  url: ""
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID. Workload identity needs none.
  secret: ""
  # With a database too there is no persistent volume, and each replica merges in this much space.
  scratchSize: 50Gi

persistence:
  size: 50Gi
  # If empty, the cluster's default.
  storageClass: ""
  existingClaim: ""

resources:
  requests: {cpu: 250m, memory: 256Mi}
  # Capturing bare profiler servers takes up to config.agents.memory_budget more.
  limits: {memory: 2Gi}

# Listen on IPv6 instead of IPv4, for a cluster whose pods have that first.
ipv6: false

networkPolicy:
  enabled: true
  # Who may reach the API, as a NetworkPolicy's peers. If empty, the pods of the release's namespace.
  from: []
  # Egress rules. If empty, egress is not restricted.
  egress: []

# Shuts the stock profiler's port on the chosen pods of the job namespaces, and leaves all their other
# ports open. Read docs/security.md first: policies add up, so it opens pods that others isolate.
stockProfilerPolicy:
  enabled: false
  port: 9012
  # Required, such as {app: train}.
  matchLabels: {}

# For the Prometheus Operator. Admit Prometheus in networkPolicy.from.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # With api.tlsSecret, in place of trusting that Secret's ca.crt for the Service's name.
  tlsConfig: {}

# Alert rules for the Prometheus Operator, and a ConfigMap for Grafana's sidecar. See docs/monitoring.md.
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# XProf on the coordinator's volume. It has no login, so it is reached only by kubectl port-forward.
viewer:
  enabled: false
  # The `viewer` target of deploy/Dockerfile.
  image: ""
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 8Gi}

serviceAccount:
  annotations: {}

# Set the three ids to null where the cluster assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
