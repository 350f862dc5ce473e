{{- /* Tokens survive an upgrade and a reinstall, since running sidecars keep using the old ones. */}}
{{- if not .Values.api.tokenSecret }}
{{- $name := include "xbaton.apiSecret" . }}
{{- $had := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- $keys := list "token" "read-token" }}
  {{- range .Values.config.tokens }}
  {{- $keys = append $keys (include "xbaton.tokenKey" .) }}
  {{- end }}
  {{- range compact $keys }}
  {{ . }}: {{ get $had . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}

{{- if not .Values.agents.tokenSecret }}
{{- $name := include "xbaton.agentSecret" . }}
{{- $had := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $token := $had.token | default (randAlphaNum 40 | b64enc) }}
{{- range append (include "xbaton.jobNamespaces" . | fromJsonArray) .Release.Namespace | uniq }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels:
    {{- include "xbaton.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  token: {{ $token | quote }}
{{- end }}
{{- end }}

{{- /* Each namespace's token is derived from this key, so it never leaves the release's namespace. */}}
{{- $name := include "xbaton.tenantKeySecret" . }}
{{- if and $name (not .Values.agents.tenantKeySecret) }}
{{- $had := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  key: {{ $had.key | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
