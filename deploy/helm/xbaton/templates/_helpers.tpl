{{/* The base name of our resources, cut short enough to take a suffix. */}}
{{- define "xbaton.name" -}}
{{- ternary .Release.Name (printf "%s-xbaton" .Release.Name) (contains "xbaton" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/* For what lies outside the release's namespace, where another release may have the same name. */}}
{{- define "xbaton.globalName" -}}
{{ include "xbaton.name" . }}-{{ .Release.Namespace }}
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

{{/* Empty if the tokens are the user's own and nothing needs a key, so that renders stay alike. */}}
{{- define "xbaton.tenantKeySecret" -}}
{{- if .Values.agents.tenantKeySecret }}
{{- .Values.agents.tenantKeySecret }}
{{- else if or (include "xbaton.injects" .) (not .Values.agents.tokenSecret) }}
{{- include "xbaton.name" . }}-key
{{- end }}
{{- end }}

{{/* Not empty if the webhook is on. After --reuse-values, the whole section can be missing. */}}
{{- define "xbaton.injects" -}}
{{ if (.Values.injector).enabled }}true{{ end }}
{{- end }}

{{/* Helm and cert-manager each have their own, so that neither finds the other's in its way. */}}
{{- define "xbaton.injectorSecret" -}}
{{ include "xbaton.name" . }}-injector{{ if .Values.injector.certificate.certManager }}-tls{{ end }}
{{- end }}

{{/* Given a group: not empty if it chooses namespaces by their labels. */}}
{{- define "xbaton.selectsNamespaces" -}}
{{ if or (.kubernetes).namespace_selector (.kubernetes).namespaceSelector }}true{{ end }}
{{- end }}

{{/* Given an entry of config.tokens: its key in the API's Secret, unless it has a source of its own. */}}
{{- define "xbaton.tokenKey" -}}
{{ if not (or .file .env) }}token-{{ .name }}{{ end }}
{{- end }}

{{/* Not empty if the database and the bucket hold everything, so that the volume is only scratch space. */}}
{{- define "xbaton.isStateless" -}}
{{ if and .Values.database.secret .Values.storage.url }}true{{ end }}
{{- end }}

{{/* The namespaces in which jobs run that are named rather than selected, as a JSON list. */}}
{{- define "xbaton.jobNamespaces" -}}
{{- $names := .Values.jobNamespaces }}
{{- range .Values.config.groups }}
{{- if and .kubernetes (not (include "xbaton.selectsNamespaces" .)) }}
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
