{{- $config := deepCopy .Values.config }}
{{- $host := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- $_ := set $config "listen" (print $host ":8470") }}
{{- $_ := set $config "data_dir" "/data" }}
{{- range $token := $config.tokens }}
{{- with include "xbaton.tokenKey" $token }}
{{- $_ := set $token "file" (print "/secrets/api/" .) }}
{{- end }}
{{- end }}
{{- $full := dict "name" "full" "file" "/secrets/api/token" }}
{{- $read := dict "name" "read" "file" "/secrets/api/read-token" "access" "read" }}
{{- $_ := set $config "tokens" (concat (list $full $read) ($config.tokens | default list)) }}
{{- if .Values.api.tlsSecret }}
{{- $_ := set $config "tls" (dict "cert_file" "/secrets/api-tls/tls.crt" "key_file" "/secrets/api-tls/tls.key") }}
{{- end }}
{{- with .Values.storage.url }}
{{- $_ := set $config "storage" . }}
{{- end }}

{{- $agents := dict "token_file" "/secrets/agents/token" }}
{{- if include "xbaton.tenantKeySecret" . }}
{{- $_ := set $agents "tenant_key_file" "/secrets/tenant-key/key" }}
{{- end }}
{{- if .Values.agents.tlsSecret }}
{{- $_ := set $agents "server_name" .Values.agents.serverName }}
{{- range $field, $file := dict "ca_file" "ca.crt" "cert_file" "tls.crt" "key_file" "tls.key" }}
{{- $_ := set $agents $field (printf "/secrets/agents-tls/%s" $file) }}
{{- end }}
{{- end }}
{{- $_ := set $config "agents" (merge ($config.agents | default dict) $agents) }}

{{- if include "xbaton.injects" . }}
{{- $injector := .Values.injector }}
{{- $sidecar := pick $injector.sidecar "port" "quota" "memory" }}
{{- $_ := set $sidecar "image" ($injector.sidecar.image | default (include "xbaton.image" .)) }}
{{- $_ := set $sidecar "image_pull_secrets" $injector.sidecar.imagePullSecrets }}
{{- with $injector.sidecar.tlsSecret }}
{{- $_ := set $sidecar "tls_secret" . }}
{{- end }}
{{- $section := dict "cert_file" "/secrets/injector/tls.crt" "key_file" "/secrets/injector/tls.key" }}
{{- $_ := set $section "listen" (printf "%s:%d" $host (int $injector.port)) }}
{{- $_ := set $section "allow_outside_stacks" $injector.allowOutsideStacks }}
{{- $_ := set $section "sidecar" $sidecar }}
{{- $_ := set $config "injector" $section }}

{{- /* A group for each way to opt in, and its trigger. The user's own, of the same name, win. */}}
{{- if $injector.watchJobs }}
{{- $all := dict "namespace_selector" "xbaton/inject=true" }}
{{- $labelled := dict "namespace_selector" "xbaton/inject!=true" "label_selector" "xbaton/inject=true" }}
{{- $groups := $config.groups | default dict }}
{{- $triggers := $config.triggers | default list }}
{{- $taken := list }}
{{- range $triggers }}{{ $taken = append $taken .name }}{{ end }}
{{- range $name, $query := dict "all" $all "labelled" $labelled }}
{{- if not (hasKey $groups $name) }}
{{- $_ := set $groups $name (dict "kubernetes" $query "per_job" true) }}
{{- if not (has $name $taken) }}
{{- $triggers = append $triggers (dict "name" $name "group" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $config "groups" $groups }}
{{- $_ := set $config "triggers" $triggers }}
{{- end }}
{{- end }}

{{- range $config.groups }}
{{- if and .kubernetes (not (include "xbaton.selectsNamespaces" .)) }}
{{- $_ := set .kubernetes "namespace" (.kubernetes.namespace | default $.Release.Namespace) }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "xbaton.metadata" . | nindent 2 }}
data:
  xbaton.yaml: |
    {{- toYaml $config | nindent 4 }}
