# Alert rules for Driftless. Each has a runbook of the same name in docs/operations.md.
# DriftlessDown expects the scrape job to be called "driftless".
groups:
  - name: driftless
    rules:
      - alert: DriftlessDown
        expr: absent(up{job="driftless"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Driftless process can be scraped.
          runbook: docs/operations.md#driftlessdown

      - alert: DriftlessNoLeader
        expr: >-
          max by (deployment) (driftless_unattended_partitions) > 0
          or max by (deployment) (driftless_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nobody leads a partition of {{ $labels.deployment }}.
          runbook: docs/operations.md#driftlessnoleader

      - alert: DriftlessStandbyNotReady
        expr: max by (deployment, instance) (driftless_ready + driftless_leader) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.deployment }} could not take over."
          runbook: docs/operations.md#driftlessstandbynotready

      - alert: DriftlessSinkFailing
        expr: max by (deployment, sink) (driftless_sink_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.deployment }} cannot sync {{ $labels.sink }}."
          runbook: docs/operations.md#driftlesssinkfailing

      - alert: DriftlessLagging
        expr: max by (deployment, sink) (driftless_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} of {{ $labels.deployment }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/operations.md#driftlesslagging

      # The oplog window is lag plus headroom, so this fires once the lag is a quarter of it.
      - alert: DriftlessOplogWindowClosing
        expr: >-
          min by (deployment, sink) (
            driftless_oplog_headroom_seconds < 3 * driftless_lag_seconds and driftless_lag_seconds > 60
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sink }} of {{ $labels.deployment }} has {{ $value | humanizeDuration }} of oplog headroom."
          runbook: docs/operations.md#driftlessoplogwindowclosing

      - alert: DriftlessMappingStuck
        expr: >-
          max by (deployment, mapping, sink) (driftless_mapping_stuck) == 1
          unless on (deployment, sink) driftless_sink_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sink }} takes no writes for mapping {{ $labels.mapping }} of {{ $labels.deployment }}."
          runbook: docs/operations.md#driftlessmappingstuck

      - alert: DriftlessMappingLagging
        expr: >-
          max by (deployment, mapping, sink) (driftless_mapping_lag_seconds) > 60
          unless on (deployment, sink) driftless_lag_seconds > 60
          unless on (deployment, mapping, sink) driftless_mapping_phase{phase="paused"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} in {{ $labels.sink }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/operations.md#driftlessmappinglagging

      # Also for a paused mapping, which is copied again if its changes leave the oplog.
      - alert: DriftlessMappingWindowClosing
        expr: >-
          min by (deployment, mapping, sink) (
            driftless_mapping_oplog_headroom_seconds < 3 * driftless_mapping_lag_seconds
            and driftless_mapping_lag_seconds > 60
          ) unless on (deployment, sink) driftless_lag_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} in {{ $labels.sink }} has {{ $value | humanizeDuration }} of oplog headroom."
          runbook: docs/operations.md#driftlessmappingwindowclosing

      - alert: DriftlessMappingHeld
        expr: max by (deployment, mapping, sink) (driftless_mapping_held) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Mapping {{ $labels.mapping }} of {{ $labels.deployment }} is held in {{ $labels.sink }}.
          runbook: docs/operations.md#driftlessmappingheld

      - alert: DriftlessSnapshotStalled
        expr: >-
          max by (deployment, mapping, sink) (
            driftless_snapshot_progress_ratio and changes(driftless_snapshot_progress_ratio[10m]) == 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The snapshot of {{ $labels.mapping }} in {{ $labels.sink }} stands still.
          runbook: docs/operations.md#driftlesssnapshotstalled

      # The series of a cause begins at 1, which increase() alone would miss.
      - alert: DriftlessUnplannedSnapshot
        expr: >-
          max by (deployment, sink, cause) (
            increase(driftless_snapshots_total{cause=~"history_lost|sink_lost_data|missing_image"}[1h]) > 0
            or driftless_snapshots_total{cause=~"history_lost|sink_lost_data|missing_image"}
              unless last_over_time(driftless_snapshots_total[1h] offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment }} had to copy to {{ $labels.sink }} again: {{ $labels.cause }}."
          runbook: docs/operations.md#driftlessunplannedsnapshot

      - alert: DriftlessDeadLetters
        expr: max by (deployment, mapping, sink) (driftless_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} documents of {{ $labels.mapping }} are absent from {{ $labels.sink }}."
          runbook: docs/operations.md#driftlessdeadletters

      - alert: DriftlessDrift
        expr: max by (deployment, mapping, sink) (driftless_drift_documents) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} in {{ $labels.sink }} differs from the source in {{ $value }} places."
          runbook: docs/operations.md#driftlessdrift

      - alert: DriftlessVerificationFailing
        expr: max by (deployment) (increase(driftless_verify_failures_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scheduled verification of {{ $labels.deployment }} failed.
          runbook: docs/operations.md#driftlessverificationfailing
