# For `promtool test rules`. Each case lists every alert that fires, so it also shows that no other does.
rule_files: [../../config/alerts.yaml]
tests:
  - name: a healthy sidecar, with a few bad records, a passing 429 and a dead neighbour of another kind
    interval: 1m
    input_series:
      - {series: 'up{job="s", instance="a"}', values: 1x20}
      - {series: 'up{job="database", instance="b"}', values: 0x20}
      - {series: 'sidecar_requests_in_flight{job="s", instance="a"}', values: 0x20}
      - {series: 'sidecar_records_total{job="s", topic="t", outcome="written"}', values: 1000+1000x20}
      - {series: 'sidecar_records_total{job="s", topic="t", outcome="spooled"}', values: 0+50x20}
      - {series: 'sidecar_records_total{job="s", topic="t", outcome="replayed"}', values: 0+50x20}
      - {series: 'sidecar_records_total{job="s", topic="t", outcome="dry_run"}', values: 0+50x20}
      - {series: 'sidecar_records_total{job="s", topic="t", outcome="refused", cause="bad_record"}', values: 0+5x20}
      - {series: 'sidecar_records_total{job="s", topic="t", outcome="failed", cause="busy"}', values: 0x8 9x11}
      - {series: 'sidecar_requests_total{job="s", status="429"}', values: 0x8 9x11}
      - {series: 'sidecar_requests_total{job="s", status="401"}', values: 0x8 9x11}
      - {series: 'sidecar_latest_fallbacks_total{job="s"}', values: 0x8 9x11}
      - {series: 'sidecar_kafka_throttled_milliseconds_total{job="s"}', values: 700x20}
      - {series: 'sidecar_spool_oldest_record_seconds{job="s"}', values: 290x20}
      - {series: 'sidecar_spool_bytes{job="s"}', values: 79x20}
      - {series: 'sidecar_spool_max_bytes{job="s"}', values: 100x20}
      - {series: 'sidecar_spool_records_set_aside{job="s"}', values: 0x20}
      - {series: 'sidecar_idempotency_keys_in_memory_only{job="s"}', values: 0x8 4 0x10}
      - {series: 'sidecar_audit_dropped_total{job="s"}', values: 3x20}
      - {series: 'sidecar_log_lines_dropped_total{job="s"}', values: 3x20}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: one failure, which is the first of its series, fires and then clears
    interval: 1m
    input_series:
      - series: 'sidecar_records_total{job="s", topic="t", outcome="failed", cause="unavailable"}'
        values: _x10 1x20
    alert_rule_test:
      - alertname: SidecarRecordsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: s, topic: t, cause: unavailable, severity: critical}
            exp_annotations: {summary: "Good records for t were not written (unavailable). Run `sidecar check`."}
      - {alertname: SidecarRecordsFailing, eval_time: 17m, exp_alerts: []}

  - name: a failure after a restart, which resets the counter
    interval: 1m
    input_series:
      - series: 'sidecar_records_total{job="s", topic="t", outcome="failed", cause="outcome_unknown"}'
        values: 40x10 2x10
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="SidecarOutcomeUnknown"}', value: 1}]}

  - name: a quiet topic's refusals are not drowned by a busy one
    interval: 1m
    input_series:
      - {series: 'sidecar_records_total{job="s", topic="busy", outcome="written"}', values: 0+100000x10}
      - {series: 'sidecar_records_total{job="s", topic="quiet", outcome="written"}', values: 0+2x10}
      - {series: 'sidecar_records_total{job="s", topic="quiet", outcome="dead_lettered"}', values: 0+1x10}
      - {series: 'sidecar_records_total{job="s", topic="quiet", outcome="refused", cause="bad_record"}', values: 0+1x10}
    alert_rule_test:
      - alertname: SidecarRecordsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: s, topic: quiet, severity: warning}
            exp_annotations: {summary: "50% of the records for quiet are refused or dead-lettered."}

  - name: a sidecar that stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="s", instance="a"}', values: 1x4 0x200}
      - {series: 'sidecar_requests_in_flight{job="s", instance="a"}', values: 0x4 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 3h, exp_samples: [{labels: '{alertname="SidecarDown"}', value: 1}]}

  - name: lasting faults
    interval: 1m
    input_series:
      - {series: 'sidecar_requests_total{job="s", status="429"}', values: 0+1x10}
      - {series: 'sidecar_requests_total{job="s", status="403"}', values: 0+1x10}
      - {series: 'sidecar_latest_fallbacks_total{job="s"}', values: 0+1x10}
      - {series: 'sidecar_kafka_throttled_milliseconds_total{job="s"}', values: 0+1x10}
      - {series: 'sidecar_spool_oldest_record_seconds{job="s"}', values: 0+60x10}
      - {series: 'sidecar_spool_bytes{job="s"}', values: 81x10}
      - {series: 'sidecar_spool_max_bytes{job="s"}', values: 100x10}
      - {series: 'sidecar_spool_records_set_aside{job="s"}', values: 1x10}
      - {series: 'sidecar_idempotency_keys_in_memory_only{job="s"}', values: 1x10}
      - {series: 'sidecar_audit_dropped_total{job="s"}', values: 0+1x10}
      - {series: 'sidecar_log_lines_dropped_total{job="s"}', values: 0+1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SidecarOverloaded"}', value: 1}
          - {labels: '{alertname="SidecarCallersDenied"}', value: 1}
          - {labels: '{alertname="SidecarSchemasStale"}', value: 1}
          - {labels: '{alertname="SidecarThrottled"}', value: 1}
          - {labels: '{alertname="SidecarSpoolStuck"}', value: 1}
          - {labels: '{alertname="SidecarSpoolNearlyFull"}', value: 1}
          - {labels: '{alertname="SidecarSpoolSetAside"}', value: 1}
          - {labels: '{alertname="SidecarKeysNotOnDisk"}', value: 1}
          - {labels: '{alertname="SidecarAuditDropped"}', value: 1}
          - {labels: '{alertname="SidecarLogsDropped"}', value: 1}
