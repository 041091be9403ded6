{{/* The parts of a pod. A parent chart includes them with .Subcharts.sidecar, as config/helm/orders does. */}}

{{/* For the pod's metadata.annotations. */}}
{{- define "sidecar.annotations" -}}
{{- $settings := include "sidecar.settings" . -}}
checksum/sidecar-config: {{ sha256sum $settings | quote }} {{- /* settings are read once, so a change needs new pods */}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ (fromYaml $settings).management.port | int | quote }}
{{- end }}

{{/* For initContainers; in the gateway, for containers. */}}
{{- define "sidecar.container" -}}
{{- $settings := include "sidecar.settings" . | fromYaml -}}
{{- $memory := divf $settings.limits.max_memory_bytes 1048576 | ceil | int -}}
- name: sidecar
  image: {{ required "set `image` to the one that you built from the Dockerfile" .Values.image | quote }}
  args: [serve, --config, /etc/sidecar/config/sidecar.yaml]
  {{- with .Values.env }}
  env: {{- toYaml . | nindent 4 }}
  {{- end }}
  ports:
    - {name: management, containerPort: {{ int $settings.management.port }}}
  {{- if eq .Values.mode "gateway" }}
    - {name: produce, containerPort: {{ int $settings.port }}}
  lifecycle:
    preStop: {exec: {command: [sleep, "5"]}} {{- /* until the Service has stopped sending to this pod */}}
  {{- else }}
  restartPolicy: Always {{- /* a native sidecar: up before the application, and down after it */}}
  {{- end }}
  startupProbe:
    httpGet: {path: /health/readiness, port: management}
    periodSeconds: 1
    timeoutSeconds: 3
    failureThreshold: 60
  livenessProbe:
    httpGet: {path: /health/liveness, port: management}
    timeoutSeconds: 5
  readinessProbe:
    httpGet: {path: /health/readiness, port: management}
    periodSeconds: 5
    timeoutSeconds: 3
  resources:
    requests:
      cpu: {{ quote .Values.cpu.request }}
      memory: {{ $memory }}Mi
    limits:
      {{- with .Values.cpu.limit }}
      cpu: {{ quote . }}
      {{- end }}
      {{- /* The rest is for the Protobuf compiler, which is another process, and the kernel's buffers. */}}
      memory: {{ add $memory (max 56 (div $memory 4)) }}Mi
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  volumeMounts:
    - {name: sidecar-config, mountPath: /etc/sidecar/config, readOnly: true}
    - {name: sidecar-tmp, mountPath: /tmp}
    {{- if .Values.state.size }}
    - {name: sidecar-state, mountPath: /var/lib/sidecar}
    {{- end }}
    {{- with .Values.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* For volumes. sidecar-state is not among them, so Kubernetes refuses a pod that has no claim for it. */}}
{{- define "sidecar.volumes" -}}
{{- $settings := include "sidecar.settings" . | fromYaml -}}
{{- $keys := empty .Values.state.size | ternary $settings.idempotency.max_disk_bytes 0 -}}
- name: sidecar-config
  configMap: {name: {{ include "sidecar.name" . }}}
- name: sidecar-tmp
  {{- /* A pod is evicted past this, so it leaves room for SQLite's log and the Protobuf compiler. */}}
  emptyDir: {sizeLimit: {{ add (divf $keys 1048576 | ceil) 152 }}Mi}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* For a StatefulSet's volumeClaimTemplates. Its pod needs a securityContext.fsGroup. */}}
{{- define "sidecar.volumeClaim" -}}
- metadata:
    name: sidecar-state
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .Values.state.storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests:
        storage: {{ required "set state.size, such as 8Gi" .Values.state.size | quote }}
{{- end }}
