apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "xbaton.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}

{{- /* The empty name stands for the whole cluster. */}}
{{- $places := include "xbaton.jobNamespaces" . | fromJsonArray }}
{{- $isClusterWide := include "xbaton.injects" . }}
{{- range .Values.config.groups }}
{{- $isClusterWide = or $isClusterWide (include "xbaton.selectsNamespaces" .) }}
{{- end }}
{{- $role := include "xbaton.globalName" . }}
{{- range $namespace := ternary $places (list "") (empty $isClusterWide) }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "xbaton.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if $isClusterWide }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  {{- end }}
  {{- if include "xbaton.injects" $ }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "xbaton.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "xbaton.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
