rule_files: [../../../../../configs/monitoring/alerts.yaml]
tests:
  # The clock starts at 0, so each check is made after the first hour.
  - interval: 1m
    input_series:
      - {series: 'outseal_last_alert_timestamp_seconds{instance="well",type="EGRESS_VERIFICATION_FAILED"}', values: 0x130}
      - {series: 'outseal_oldest_hold_age_seconds{instance="well"}', values: 600x130}
      - {series: 'outseal_oldest_queued_age_seconds{instance="well"}', values: 1x130}
      - {series: 'outseal_messages{instance="well",state="held"}', values: 3x130}
      - {series: 'outseal_anchor_lag_seconds{instance="well"}', values: 50x130}
      - {series: 'outseal_ready{instance="well"}', values: 1x130}
      - {series: 'outseal_disk_free_bytes{instance="well"}', values: 900x130}
      - {series: 'outseal_disk_reserve_bytes{instance="well"}', values: 100x130}
      - {series: 'outseal_disk_size_bytes{instance="well"}', values: 1000x130}
      # A restart must not silence a verification failure.
      - {series: 'outseal_last_alert_timestamp_seconds{instance="ill",type="EGRESS_VERIFICATION_FAILED"}', values: 0x99 6000x5 0x25}
      - {series: 'outseal_last_alert_timestamp_seconds{instance="ill",type="POLICY_REJECTED"}', values: 0x99 6000x30}
      - {series: 'outseal_oldest_hold_age_seconds{instance="ill"}', values: 20000x130}
      - {series: 'outseal_oldest_queued_age_seconds{instance="ill"}', values: 0+60x130}
      - {series: 'outseal_messages{instance="ill",state="unknown"}', values: 1x130}
      - {series: 'outseal_anchor_lag_seconds{instance="ill"}', values: 0+60x130}
      - {series: 'outseal_ready{instance="ill"}', values: 0x130}
      - {series: 'outseal_disk_free_bytes{instance="ill"}', values: 200x130}
      - {series: 'outseal_disk_reserve_bytes{instance="ill"}', values: 100x130}
      - {series: 'outseal_disk_size_bytes{instance="ill"}', values: 1000x130}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples: [{labels: '{instance="ill"}', value: 8}]
