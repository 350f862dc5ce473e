{{- if and (include "xbaton.injects" .) .Values.injector.certificate.certManager }}
{{- $name := printf "%s-injector" (include "xbaton.name" .) }}
{{- $issuer := .Values.injector.certificate.issuerRef }}

{{- if not $issuer }}
{{- /* An authority of its own outlives the certificate, so a renewal changes nothing that the API server trusts. */}}
{{- $issuer = dict "name" (print $name "-ca") }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  duration: {{ mul .Values.injector.certificate.days 24 }}h
  # With the same key, the renewed authority vouches for what the old one signed.
  privateKey: {rotationPolicy: Never}
  secretName: {{ $name }}-ca
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "xbaton.labels" . | nindent 4 }}
spec:
  dnsNames: [{{ include "xbaton.name" . }}.{{ .Release.Namespace }}.svc]
  secretName: {{ include "xbaton.injectorSecret" . }}
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
