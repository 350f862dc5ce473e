{{- $name := include "xbaton.name" . }}
{{- $isStateless := include "xbaton.isStateless" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.api.tlsSecret) }}
{{- $secrets := dict "api" (include "xbaton.apiSecret" .) "agents" (include "xbaton.agentSecret" .) }}
{{- with include "xbaton.tenantKeySecret" . }}{{ $_ := set $secrets "tenant-key" . }}{{ end }}
{{- if include "xbaton.injects" . }}{{ $_ := set $secrets "injector" (include "xbaton.injectorSecret" .) }}{{ end }}
{{- with .Values.api.tlsSecret }}{{ $_ := set $secrets "api-tls" . }}{{ end }}
{{- with .Values.agents.tlsSecret }}{{ $_ := set $secrets "agents-tls" . }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "xbaton.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $isStateless }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    # Only one daemon at a time can use the volume.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "xbaton.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "xbaton.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $own := dict "kubectl.kubernetes.io/default-container" "coordinator" }}
        {{- /* Restart the pod if a field changes that a reload cannot apply. */}}
        {{- $_ := set $own "xbaton/needs-restart" (list .Values.ipv6 .Values.storage.url .Values.config.profiler_listen | toJson | sha1sum) }}
        {{- merge $own .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # Longer than drain_timeout. The next daemon resumes any session that is still cut short.
      terminationGracePeriodSeconds: 40
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: coordinator
          image: {{ include "xbaton.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [xbaton, serve, --config, /config/xbaton.yaml]
          {{- if or .Values.database.secret .Values.extraEnv }}
          env:
            {{- with .Values.database.secret }}
            - name: XBATON_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ . | quote }}, key: url}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with .Values.storage.secret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          ports:
            - {name: api, containerPort: 8470}
            {{- if include "xbaton.injects" . }}
            - {name: injector, containerPort: {{ .Values.injector.port }}}
            {{- end }}
          # Migrating the database may take a while.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "xbaton.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- range $volume, $_ := $secrets }}
            - {name: {{ $volume }}, mountPath: /secrets/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if .Values.viewer.enabled }}
        - name: viewer
          image: {{ .Values.viewer.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [xprof, --logdir=/data, --host=127.0.0.1, --port=8791, --grpc_port=8792, --hide_capture_profile_button]
          env:
            - {name: HOME, value: /tmp}
          resources:
            {{- toYaml .Values.viewer.resources | nindent 12 }}
          securityContext:
            {{- include "xbaton.containerSecurity" . | nindent 12 }}
          volumeMounts:
            # XProf writes its caches beside the traces.
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: data
          {{- if $isStateless }}
          emptyDir: {sizeLimit: {{ .Values.storage.scratchSize }}}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- range $volume, $secret := $secrets }}
        - name: {{ $volume }}
          secret: {secretName: {{ $secret | quote }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "xbaton.selector" . | nindent 14 }}
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
