apiVersion: v1
kind: Service
metadata:
  {{- include "xbaton.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "xbaton.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 8470, targetPort: api}
    {{- if include "xbaton.injects" . }}
    - {name: injector, port: {{ .Values.injector.port }}, targetPort: injector}
    {{- end }}
