{{- if include "xbaton.injects" . }}
{{- $name := include "xbaton.name" . }}
{{- $secret := include "xbaton.injectorSecret" . }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $certificate := .Values.injector.certificate }}
{{- $bundle := "" }}

{{- if not $certificate.certManager }}
{{- /*
The certificate lasts until `generation` changes. The API server learns of a new authority at once,
and the daemon of its certificate a minute later. So the previous authority stays trusted too.
*/}}
{{- $generation := toString (int $certificate.generation) }}
{{- $had := lookup "v1" "Secret" .Release.Namespace $secret }}
{{- $hadGeneration := dig "metadata" "annotations" "xbaton/generation" "" $had }}
{{- $data := $had.data | default dict }}
{{- if ne $hadGeneration $generation }}
{{- $authority := genCA $secret (int $certificate.days) }}
{{- $leaf := genSignedCert $secret nil (list $host) (int $certificate.days) $authority }}
{{- $data = dict "previous-ca.crt" (get $data "ca.crt") "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
{{- $bundle = print (get $data "ca.crt" | b64dec) (get $data "previous-ca.crt" | b64dec) | b64enc }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
  annotations:
    xbaton/generation: {{ $generation | quote }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "xbaton.globalName" . }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
  {{- if $certificate.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-injector
  {{- end }}
webhooks:
  {{- /* Selectors cannot say "or", so each way to opt in has a webhook. No pod matches both. */}}
  {{- range $by := list "namespace" "pod" }}
  - name: by-{{ $by }}.inject.xbaton
    namespaceSelector:
      matchExpressions:
        - {key: xbaton/inject, operator: {{ ternary "In" "NotIn" (eq $by "namespace") }}, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        {{- if eq $by "namespace" }}
        - {key: xbaton/inject, operator: NotIn, values: ["false"]}
        {{- else }}
        - {key: xbaton/inject, operator: In, values: ["true"]}
        {{- end }}
        - {key: app.kubernetes.io/name, operator: NotIn, values: [xbaton]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ $.Release.Namespace | quote }}
        port: {{ $.Values.injector.port }}
        path: /inject
      {{- with $bundle }}
      caBundle: {{ . }}
      {{- end }}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: {{ $.Values.injector.timeoutSeconds }}
    sideEffects: NoneOnDryRun
    # A later webhook may make a pod fit that was not.
    reinvocationPolicy: IfNeeded
  {{- end }}
{{- end }}
