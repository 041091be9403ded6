apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sidecar.name" . }}
data:
  sidecar.yaml: |
    {{- include "sidecar.settings" . | nindent 4 }}
