{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "xbaton.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "xbaton.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports:
        - {protocol: TCP, port: 8470}
      from:
        {{- .from | default (list (dict "podSelector" dict)) | toYaml | nindent 8 }}
    {{- if include "xbaton.injects" $ }}
    # The API server is no pod that a selector could name, so by default this admits everyone.
    - ports:
        - {protocol: TCP, port: {{ $.Values.injector.port }}}
      {{- with $.Values.injector.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

{{- with $policy := .Values.stockProfilerPolicy }}
{{- if .enabled }}
{{- range include "xbaton.jobNamespaces" $ | fromJsonArray }}
---
# A policy can only allow, so this allows all but one port. A pod can still reach that port on itself.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "xbaton.name" $ }}-stock-profiler
  namespace: {{ . | quote }}
  labels:
    {{- include "xbaton.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml $policy.matchLabels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 1, endPort: {{ sub $policy.port 1 }}}
        - {protocol: TCP, port: {{ add $policy.port 1 }}, endPort: 65535}
        - {protocol: UDP}
        - {protocol: SCTP}
{{- end }}
{{- end }}
{{- end }}
