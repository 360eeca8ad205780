# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: one process is enough
    interval: 1m
    input_series:
      - series: up{job="driftless", instance="a"}
        values: 0x30
      - series: up{job="driftless", instance="b"}
        values: 1x10 0x20
    alert_rule_test:
      - {alertname: DriftlessDown, eval_time: 10m}
      - alertname: DriftlessDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No Driftless process can be scraped."
              runbook: docs/operations.md#driftlessdown

  - name: a standby is no missing leader
    interval: 1m
    input_series:
      - series: driftless_leader{deployment="shop", instance="a"}
        values: 0x30
      - series: driftless_leader{deployment="shop", instance="b"}
        values: 1x10 0x20
    alert_rule_test:
      - {alertname: DriftlessNoLeader, eval_time: 10m}
      - alertname: DriftlessNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: shop}
            exp_annotations:
              summary: "Nobody leads a partition of shop."
              runbook: docs/operations.md#driftlessnoleader

  - name: a partition without a process
    interval: 1m
    input_series:
      - series: driftless_leader{deployment="shop"}
        values: 1x30
      - series: driftless_unattended_partitions{deployment="shop"}
        values: 0x10 1x20
    alert_rule_test:
      - {alertname: DriftlessNoLeader, eval_time: 10m}
      - alertname: DriftlessNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: shop}
            exp_annotations:
              summary: "Nobody leads a partition of shop."
              runbook: docs/operations.md#driftlessnoleader

  - name: an unready leader is no unready standby
    interval: 1m
    input_series:
      - series: driftless_leader{deployment="shop", instance="a"}
        values: 1x30
      - series: driftless_ready{deployment="shop", instance="a"}
        values: 0x30
      - series: driftless_leader{deployment="shop", instance="b"}
        values: 0x30
      - series: driftless_ready{deployment="shop", instance="b"}
        values: 1x15 0x15
    alert_rule_test:
      - {alertname: DriftlessStandbyNotReady, eval_time: 20m}
      - alertname: DriftlessStandbyNotReady
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, instance: b}
            exp_annotations:
              summary: "b of shop could not take over."
              runbook: docs/operations.md#driftlessstandbynotready

  - name: a short outage is retried in silence
    interval: 1m
    input_series:
      - series: driftless_sink_failing{deployment="shop", sink="redis"}
        values: 1x3 0x3 1x20
    alert_rule_test:
      - {alertname: DriftlessSinkFailing, eval_time: 10m}
      - alertname: DriftlessSinkFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: shop, sink: redis}
            exp_annotations:
              summary: "shop cannot sync redis."
              runbook: docs/operations.md#driftlesssinkfailing

  - name: lag
    interval: 1m
    input_series:
      - series: driftless_lag_seconds{deployment="shop", sink="redis"}
        values: 1x10 120x20
    alert_rule_test:
      - {alertname: DriftlessLagging, eval_time: 10m}
      - alertname: DriftlessLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis}
            exp_annotations:
              summary: "redis of shop is 2m 0s behind."
              runbook: docs/operations.md#driftlesslagging

  - name: a stuck sink uses up a one-hour window
    interval: 1m
    input_series:
      - series: driftless_lag_seconds{deployment="shop", sink="redis"}
        values: 0+60x30
      - series: driftless_oplog_headroom_seconds{deployment="shop", sink="redis"}
        values: 3600-60x30
    alert_rule_test:
      - {alertname: DriftlessOplogWindowClosing, eval_time: 14m}
      - alertname: DriftlessOplogWindowClosing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: shop, sink: redis}
            exp_annotations:
              summary: "redis of shop has 40m 0s of oplog headroom."
              runbook: docs/operations.md#driftlessoplogwindowclosing

  - name: a stuck mapping is named, unless its whole sink fails
    interval: 1m
    input_series:
      - series: driftless_mapping_stuck{deployment="shop", sink="elasticsearch", mapping="items"}
        values: 1x30
      - series: driftless_sink_failing{deployment="shop", sink="elasticsearch"}
        values: 1x10 0x20
    alert_rule_test:
      - {alertname: DriftlessMappingStuck, eval_time: 10m}
      - alertname: DriftlessMappingStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: shop, sink: elasticsearch, mapping: items}
            exp_annotations:
              summary: "elasticsearch takes no writes for mapping items of shop."
              runbook: docs/operations.md#driftlessmappingstuck

  - name: a paused mapping is not lagging, but uses up its window
    interval: 1m
    input_series:
      - series: driftless_mapping_lag_seconds{deployment="shop", sink="redis", mapping="items"}
        values: 0+60x40
      - series: driftless_mapping_oplog_headroom_seconds{deployment="shop", sink="redis", mapping="items"}
        values: 3600-60x40
      - series: driftless_mapping_phase{deployment="shop", sink="redis", mapping="items", phase="paused"}
        values: 1x20 stale
    alert_rule_test:
      - {alertname: DriftlessMappingLagging, eval_time: 20m}
      - alertname: DriftlessMappingLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis, mapping: items}
            exp_annotations:
              summary: "items in redis is 30m 0s behind."
              runbook: docs/operations.md#driftlessmappinglagging
      - {alertname: DriftlessMappingWindowClosing, eval_time: 14m}
      - alertname: DriftlessMappingWindowClosing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis, mapping: items}
            exp_annotations:
              summary: "items in redis has 40m 0s of oplog headroom."
              runbook: docs/operations.md#driftlessmappingwindowclosing

  - name: held
    interval: 1m
    input_series:
      - series: driftless_mapping_held{deployment="shop", sink="redis", mapping="items"}
        values: 0x10 1x20
    alert_rule_test:
      - {alertname: DriftlessMappingHeld, eval_time: 10m}
      - alertname: DriftlessMappingHeld
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: shop, sink: redis, mapping: items}
            exp_annotations:
              summary: "Mapping items of shop is held in redis."
              runbook: docs/operations.md#driftlessmappingheld

  - name: a slow snapshot is not a stalled one
    interval: 1m
    input_series:
      - series: driftless_snapshot_progress_ratio{deployment="shop", sink="redis", mapping="items"}
        values: 0+0.001x30 0.5x30
    alert_rule_test:
      - {alertname: DriftlessSnapshotStalled, eval_time: 30m}
      - alertname: DriftlessSnapshotStalled
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis, mapping: items}
            exp_annotations:
              summary: "The snapshot of items in redis stands still."
              runbook: docs/operations.md#driftlesssnapshotstalled

  - name: the first snapshot of a cause counts, for an hour
    interval: 1m
    input_series:
      - series: driftless_snapshots_total{deployment="shop", sink="redis", cause="first_snapshot"}
        values: 1x100
      - series: driftless_snapshots_total{deployment="shop", sink="redis", cause="history_lost"}
        values: _x10 1x90
    alert_rule_test:
      - {alertname: DriftlessUnplannedSnapshot, eval_time: 5m}
      - alertname: DriftlessUnplannedSnapshot
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis, cause: history_lost}
            exp_annotations:
              summary: "shop had to copy to redis again: history_lost."
              runbook: docs/operations.md#driftlessunplannedsnapshot
      - {alertname: DriftlessUnplannedSnapshot, eval_time: 80m}

  - name: dead letters
    interval: 1m
    input_series:
      - series: driftless_dead_letters{deployment="shop", sink="redis", mapping="items"}
        values: 0x10 3x20
    alert_rule_test:
      - {alertname: DriftlessDeadLetters, eval_time: 15m}
      - alertname: DriftlessDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis, mapping: items}
            exp_annotations:
              summary: "3 documents of items are absent from redis."
              runbook: docs/operations.md#driftlessdeadletters

  - name: drift
    interval: 1m
    input_series:
      - series: driftless_drift_documents{deployment="shop", sink="redis", mapping="items"}
        values: 0x10 2x20
    alert_rule_test:
      - {alertname: DriftlessDrift, eval_time: 10m}
      - alertname: DriftlessDrift
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop, sink: redis, mapping: items}
            exp_annotations:
              summary: "items in redis differs from the source in 2 places."
              runbook: docs/operations.md#driftlessdrift

  - name: failed verification
    interval: 1m
    input_series:
      - series: driftless_verify_failures_total{deployment="shop"}
        values: 0x10 1x20
    alert_rule_test:
      - {alertname: DriftlessVerificationFailing, eval_time: 10m}
      - alertname: DriftlessVerificationFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: shop}
            exp_annotations:
              summary: "A scheduled verification of shop failed."
              runbook: docs/operations.md#driftlessverificationfailing
