# Prometheus alert rules. With the Prometheus operator, this is the spec of a PrometheusRule.
groups:
  - name: outseal
    rules:
      - alert: OutsealVerificationFailed
        expr: time() - max_over_time(outseal_last_alert_timestamp_seconds{type=~"EGRESS_VERIFICATION_FAILED|LEDGER_VERIFICATION_FAILED"}[1h]) < 3600
        labels: {severity: critical}
        annotations:
          summary: Bytes differ from what was authorized or recorded.
          description: Run `outseal log --type {{ $labels.type }}` on {{ $labels.instance }}.
      - alert: OutsealHoldWaiting
        expr: outseal_oldest_hold_age_seconds > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: A message has waited {{ $value | humanizeDuration }} for approval.
          description: Run `outseal holds` on {{ $labels.instance }}, or open its console.
      - alert: OutsealQueueStuck
        expr: outseal_oldest_queued_age_seconds > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Released mail has not left for {{ $value | humanizeDuration }}.
          description: Run `outseal log --type UPSTREAM_DOWN` on {{ $labels.instance }}.
      - alert: OutsealMailNeedsAttention
        expr: outseal_messages{state=~"failed|stalled|unknown"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages are {{ $labels.state }}."
          description: Run `outseal messages` on {{ $labels.instance }}, then resend or close each.
      - alert: OutsealAnchorLagging
        expr: outseal_anchor_lag_seconds > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records of the last {{ $value | humanizeDuration }} are vouched for only by their own disk.
          description: Run `outseal log --type ANCHOR_DOWN` on {{ $labels.instance }}.
      - alert: OutsealDiskFilling
        expr: outseal_disk_free_bytes - outseal_disk_reserve_bytes < 0.15 * outseal_disk_size_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The data volume of {{ $labels.instance }} is nearly full.
          description: Intake and sending stop at the reserve. Enlarge the volume or shorten retention.
      - alert: OutsealNotReady
        expr: outseal_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The ledger of {{ $labels.instance }} takes no new work, so nothing leaves.
          description: Its disk is full or failing.
      - alert: OutsealPolicyRejected
        expr: time() - outseal_last_alert_timestamp_seconds{type="POLICY_REJECTED"} < 3600
        labels: {severity: warning}
        annotations:
          summary: A policy file was rejected, and the one before it stayed in force.
          description: Run `outseal log --type POLICY_REJECTED` on {{ $labels.instance }}.
