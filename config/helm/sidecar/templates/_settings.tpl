{{/* A Service's name may have 63 characters, but a StatefulSet's only 52. */}}
{{- define "sidecar.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- if gt (len $name) 52 -}}
{{- $name = printf "%s-%s" (trunc 43 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* sidecar.yaml. It states each default that the pod is sized by, so that the two cannot disagree. */}}
{{- define "sidecar.settings" -}}
{{- include "sidecar.check" . -}}
{{- $settings := dict
  "service_id" (printf "%s.%s" .Release.Name .Release.Namespace)
  "management" (dict "port" 8081)
  "limits" (dict "max_memory_bytes" 209715200)
  "idempotency" (dict "max_disk_bytes" 2147483648)
-}}
{{- if not .Values.config.socket -}}
{{- $_ := set $settings "port" (empty (.Values.config.tls).cert_file | ternary 8082 9443) -}}
{{- end -}}
{{- if eq .Values.mode "gateway" }}{{ $_ := set $settings "host" "0.0.0.0" }}{{ end -}}
{{- if .Values.state.size }}{{ $_ := set $settings "state" "/var/lib/sidecar/state" }}{{ end -}}
{{- toYaml (mergeOverwrite $settings (deepCopy .Values.config)) -}}
{{- end }}

{{/* The seconds that the sidecar may need after SIGTERM: its delivery timeout, and 7 more. */}}
{{- define "sidecar.stopSeconds" -}}
{{- $broker := .Values.config.pulsar | default .Values.config.kafka -}}
{{- $timeout := 15 -}}
{{- if kindIs "map" $broker }}{{ $timeout = $broker.delivery_timeout | default $timeout }}{{ end -}}
{{- add (ceil $timeout) 7 -}}
{{- end }}

{{/* Refuses values that would leave a gateway open, or lose or double records. */}}
{{- define "sidecar.check" -}}
{{- $config := .Values.config -}}
{{- $redis := ($config.idempotency).redis_url -}}
{{- $broker := or $config.kafka $config.pulsar -}}
{{- range .Values.env -}}
  {{- if regexMatch "^SIDECAR_(CONFIG|HOST|PORT|SOCKET|STATE|AUTH|AUTH_NONE|TLS_.*|MANAGEMENT_.*|LIMITS_MAX_MEMORY_BYTES|IDEMPOTENCY_MAX_DISK_BYTES|TOPIC_DEFAULTS_SPOOL|.*_DELIVERY_TIMEOUT)$" .name -}}
    {{- fail (printf "env has %s, but the pod is built from that setting: put it under `config`" .name) -}}
  {{- end -}}
  {{- if or .value .valueFrom -}}
    {{- $redis = or $redis (eq .name "SIDECAR_IDEMPOTENCY_REDIS_URL") -}}
    {{- $broker = or $broker (regexMatch "^SIDECAR_(KAFKA(_SERVERS)?|PULSAR(_URL)?)$" .name) -}}
  {{- end -}}
{{- end -}}
{{- if not $broker -}}
  {{- fail "name a broker: set config.kafka.servers, or config.pulsar.url" -}}
{{- end -}}
{{- if hasKey $config "state" -}}
  {{- fail "config.state would not be on a volume that outlives the pod: set state.size in its place" -}}
{{- end -}}
{{- range append (values ($config.topics | default dict)) ($config.topic_defaults | default dict) -}}
  {{- if and .spool (not $.Values.state.size) -}}
    {{- fail "`spool: true` needs a volume that outlives the pod: set state.size, such as 8Gi" -}}
  {{- end -}}
{{- end -}}
{{- if eq .Values.mode "gateway" -}}
  {{- $auth := kindIs "map" $config.auth | ternary $config.auth (dict "none" (eq (toString $config.auth) "none")) -}}
  {{- if not (or $auth.jwt $auth.none ($config.tls).client_ca_file) -}}
    {{- fail "any pod could publish through this gateway: set config.auth.jwt or config.tls.client_ca_file, or `auth: none` under config if a service mesh checks callers" -}}
  {{- end -}}
  {{- if not (or $redis (and .Values.state.size (le (int .Values.gateway.replicas) 1))) -}}
    {{- fail "a retry that reached another pod would be written twice: give SIDECAR_IDEMPOTENCY_REDIS_URL under env, or run one replica with state.size" -}}
  {{- end -}}
  {{- if $config.socket -}}
    {{- fail "a Service cannot reach a Unix socket: remove config.socket" -}}
  {{- end -}}
{{- end -}}
{{- end }}
