{{- /* Refuses values that would install, and then not work. */}}
{{- $v := .Values }}
{{- $isStateless := include "xbaton.isStateless" . }}

{{- if and (gt (int $v.replicas) 1) (not $isStateless) }}
{{- fail "replicas: several share a database and a bucket; set both database.secret and storage.url" }}
{{- end }}
{{- if and $v.storage.secret (not $v.storage.url) }}
{{- fail "storage.secret: there is no bucket to use it for; set storage.url too" }}
{{- end }}
{{- if and $isStateless $v.persistence.existingClaim }}
{{- fail "persistence.existingClaim: with a database and a bucket no volume is used; remove it" }}
{{- end }}

{{- $owned := dict "listen" "ipv6, or the Service," "data_dir" "persistence" "tls" "api.tlsSecret" "database" "database.secret" "storage" "storage.url" "injector" "injector" }}
{{- range $field, $instead := $owned }}
{{- if hasKey $v.config $field }}
{{- fail (printf "config.%s: the chart sets this; use %s instead" $field $instead) }}
{{- end }}
{{- end }}

{{- if include "xbaton.injects" . }}
{{- if ne (empty $v.agents.tlsSecret) (empty $v.injector.sidecar.tlsSecret) }}
{{- fail "injector.sidecar.tlsSecret: set both it and agents.tlsSecret or neither, or no sidecar could be reached" }}
{{- end }}
{{- if and $v.injector.certificate.issuerRef (not $v.injector.certificate.certManager) }}
{{- fail "injector.certificate.issuerRef: only cert-manager uses it; set injector.certificate.certManager too" }}
{{- end }}
{{- if and $v.imagePullSecrets (not $v.injector.sidecar.image) (not $v.injector.sidecar.imagePullSecrets) }}
{{- fail "injector.sidecar: the image needs a pull secret, and a job that cannot pull it would not start; set imagePullSecrets there, or an image that needs none" }}
{{- end }}
{{- end }}

{{- if and $v.viewer.enabled $v.storage.url }}
{{- fail "viewer.enabled: it reads the volume, and with storage.url the traces leave that; download a session instead" }}
{{- end }}
{{- if and $v.viewer.enabled (not $v.viewer.image) }}
{{- fail "viewer.image: name an image built with `--target viewer` from deploy/Dockerfile" }}
{{- end }}
{{- if and $v.stockProfilerPolicy.enabled (not $v.stockProfilerPolicy.matchLabels) }}
{{- fail "stockProfilerPolicy.matchLabels: say which pods, since on all it would undo every other ingress policy" }}
{{- end }}
