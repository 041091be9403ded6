# Prometheus alert rules for the sidecar: name this file under `rule_files`, or put `groups` in the spec of a
# PrometheusRule. They assume no job name, and a scrape interval of a minute or less. See docs/operations.md.
groups:
  - name: sidecar
    rules:
      # A series appears with its first records already counted, and increase() alone would miss those.
      - record: sidecar:records:increase5m
        expr: (sidecar_records_total unless sidecar_records_total offset 5m) or increase(sidecar_records_total[5m])

      - alert: SidecarDown
        expr: up == 0 and on (job, instance) last_over_time(sidecar_requests_in_flight[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The sidecar at {{ $labels.instance }} does not answer."

      - alert: SidecarRecordsFailing
        expr: sum by (job, topic, cause) (sidecar:records:increase5m{outcome="failed", cause!~"busy|outcome_unknown"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Good records for {{ $labels.topic }} were not written ({{ $labels.cause }}). Run `sidecar check`."

      - alert: SidecarOutcomeUnknown
        expr: sum by (job, topic) (sidecar:records:increase5m{cause="outcome_unknown"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker did not confirm records for {{ $labels.topic }}. Only a retry with its Idempotency-Key is safe."

      # From the statuses, since a request may be turned away before its records are read.
      - alert: SidecarOverloaded
        expr: sum by (job) (rate(sidecar_requests_total{status="429"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Callers keep getting 429s: a limit is too low, or the broker is slow."

      - alert: SidecarCallersDenied
        expr: sum by (job, status) (rate(sidecar_requests_total{status=~"401|403"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Callers keep getting {{ $labels.status }}s. The sidecar's log says why."

      - alert: SidecarRecordsRefused
        expr: |
          sum by (job, topic) (sidecar:records:increase5m{outcome=~"refused|dead_lettered"})
            / sum by (job, topic) (sidecar:records:increase5m) > 0.01
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records for {{ $labels.topic }} are refused or dead-lettered."

      - alert: SidecarSchemasStale
        expr: sum by (job) (increase(sidecar_latest_fallbacks_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The schema registry does not answer, so a newer schema would go unnoticed."

      - alert: SidecarThrottled
        expr: sum by (job) (increase(sidecar_kafka_throttled_milliseconds_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A Kafka quota holds the sidecar back. Raise its producer_byte_rate."

      - alert: SidecarSpoolStuck
        expr: sidecar_spool_oldest_record_seconds > 5 * 60
        labels: {severity: warning}
        annotations:
          summary: "Records have waited {{ $value | humanizeDuration }} at {{ $labels.instance }}. `sidecar spool` says why."

      - alert: SidecarSpoolNearlyFull
        expr: sidecar_spool_bytes / sidecar_spool_max_bytes > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The spool at {{ $labels.instance }} is {{ $value | humanizePercentage }} full, and will refuse records."

      - alert: SidecarSpoolSetAside
        expr: sidecar_spool_records_set_aside > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} accepted records are set aside at {{ $labels.instance }}. `sidecar spool` says why."

      - alert: SidecarKeysNotOnDisk
        expr: sidecar_idempotency_keys_in_memory_only > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The disk at {{ $labels.instance }} takes no idempotency keys, so a restart would forget some."

      - alert: SidecarAuditDropped
        expr: increase(sidecar_audit_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The sidecar at {{ $labels.instance }} could not write audit records."

      - alert: SidecarLogsDropped
        expr: increase(sidecar_log_lines_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The sidecar at {{ $labels.instance }} could not write log lines."
