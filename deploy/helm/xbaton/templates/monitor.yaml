{{- with .Values.serviceMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "xbaton.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "xbaton.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "xbaton.selector" $ | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      interval: {{ .interval }}
      # The metrics' own namespace and pod are a job's, and must not give way to the coordinator's.
      honorLabels: true
      authorization:
        credentials: {name: {{ include "xbaton.apiSecret" $ | quote }}, key: read-token}
      {{- if $.Values.api.tlsSecret }}
      scheme: https
      tlsConfig:
        {{- with .tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        serverName: {{ include "xbaton.name" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ $.Values.api.tlsSecret | quote }}, key: ca.crt}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
