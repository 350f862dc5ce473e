{{- with .Values.dashboard }}
{{- if .enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "xbaton.name" $ }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "xbaton.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
data:
  xbaton.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
