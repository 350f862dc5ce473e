{{/* The base name of our resources, cut short enough to take a suffix. */}}
{{- define "xbaton.name" -}}
{{- ternary .Release.Name (printf "%s-xbaton" .Release.Name) (contains "xbaton" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "xbaton.selector" -}}
app.kubernetes.io/name: xbaton
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "xbaton.labels" -}}
{{ include "xbaton.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "xbaton.metadata" -}}
name: {{ include "xbaton.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "xbaton.labels" . | nindent 2 }}
{{- end }}

{{- define "xbaton.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "xbaton.apiSecret" -}}
{{ .Values.api.tokenSecret | default (printf "%s-api" (include "xbaton.name" .)) }}
{{- end }}

{{- define "xbaton.agentSecret" -}}
{{ .Values.agents.tokenSecret | default (printf "%s-agent" (include "xbaton.name" .)) }}
{{- end }}

{{/* Not empty if the database and the bucket hold everything, so that the volume is only scratch space. */}}
{{- define "xbaton.isStateless" -}}
{{ if and .Values.database.secret .Values.storage.url }}true{{ end }}
{{- end }}

{{/* The namespaces in which jobs run, as a JSON list. */}}
{{- define "xbaton.jobNamespaces" -}}
{{- $names := .Values.jobNamespaces }}
{{- range .Values.config.groups }}
{{- if .kubernetes }}
{{- $names = append $names (.kubernetes.namespace | default $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- $names | default (list .Release.Namespace) | uniq | toJson }}
{{- end }}

{{- define "xbaton.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
