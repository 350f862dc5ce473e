{{- with .Values.prometheusRule }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "xbaton.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "xbaton.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
