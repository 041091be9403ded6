{{- if eq .Values.mode "gateway" }}
{{- $name := include "sidecar.name" . }}
{{- $settings := include "sidecar.settings" . | fromYaml }}
{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" $labels) }}
{{- /* The grace period adds the preStop pause, and 3 s to spare. */}}
{{- $pod := dict
  "terminationGracePeriodSeconds" (add (include "sidecar.stopSeconds" .) 8)
  "enableServiceLinks" false
  "automountServiceAccountToken" false
  "securityContext" (dict "fsGroup" 10001 "fsGroupChangePolicy" "OnRootMismatch")
  "topologySpreadConstraints" (list $spread)
}}
apiVersion: apps/v1
kind: {{ empty .Values.state.size | ternary "Deployment" "StatefulSet" }}
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ int .Values.gateway.replicas }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  {{- if .Values.state.size }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates: {{- include "sidecar.volumeClaim" . | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{- merge (dict) $labels .Values.gateway.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict) .Values.gateway.podAnnotations (include "sidecar.annotations" . | fromYaml) | toYaml | nindent 8 }}
    spec:
      {{- mergeOverwrite $pod .Values.gateway.podSpec | toYaml | nindent 6 }}
      containers: {{- include "sidecar.container" . | nindent 8 }}
      volumes: {{- include "sidecar.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $labels | nindent 4 }}
  ports:
    - name: {{ empty ($settings.tls).cert_file | ternary "http" "https" }}
      port: {{ int $settings.port }}
      targetPort: produce
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
{{- end }}
