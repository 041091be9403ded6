{{- $sidecar := .Subcharts.sidecar }}
apiVersion: apps/v1
kind: {{ empty $sidecar.Values.state.size | ternary "Deployment" "StatefulSet" }}
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 2
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  {{- if $sidecar.Values.state.size }}
  serviceName: {{ .Release.Name }}
  volumeClaimTemplates: {{- include "sidecar.volumeClaim" $sidecar | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations: {{- include "sidecar.annotations" $sidecar | nindent 8 }}
    spec:
      # The application stops first, and has 30 s of this.
      terminationGracePeriodSeconds: {{ include "sidecar.stopSeconds" $sidecar | add 30 }}
      enableServiceLinks: false # otherwise a Service named sidecar-* sets SIDECAR_* variables
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch} # lets the sidecar write to its claim
      initContainers: {{- include "sidecar.container" $sidecar | nindent 8 }}
      containers:
        - name: app
          image: {{ quote .Values.image }}
          env:
            - {name: PRODUCER_URL, value: "http://127.0.0.1:8082/producers"}
      volumes: {{- include "sidecar.volumes" $sidecar | nindent 8 }}
