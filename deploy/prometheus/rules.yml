# docs/monitoring.md says what to do about each alert, under its name.
groups:
  - name: squadsense-service
    rules:
      - alert: SquadsenseGatewayMissing
        expr: absent(up{job="squadsense-gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No gateway is running.}

      - alert: SquadsenseWorkerMissing
        # The archive is optional, so its worker is missed only if some process has named one in the last day.
        expr: |
          absent(squadsense_consumer_lag{worker="styles"}) or absent(squadsense_consumer_lag{worker="formations"})
            or absent(squadsense_consumer_lag{worker="archive"})
              and on () max(max_over_time(squadsense_archive_expected[1d])) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.worker }} worker is running."}

      - alert: SquadsenseProcessDown
        expr: up{job=~"squadsense-.+"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."}

      - alert: SquadsenseWorkerWaiting
        expr: max by (worker) (squadsense_waiting) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A {{ $labels.worker }} worker is waiting for Kafka, Redis or the archive."}

      - alert: SquadsenseWorkerStalled
        expr: squadsense_consumer_lag > 0 and rate(squadsense_batch_size_count[2m]) == 0 unless squadsense_waiting == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.worker }} worker at {{ $labels.instance }} has lag and makes no progress."}

      - alert: SquadsenseStateLost
        expr: max(squadsense_state_lost) == 1
        labels: {severity: critical}
        annotations: {summary: Redis has lost the styles and the players.}

      - alert: SquadsenseRecordsLost
        # A worker finds the loss as it starts, so the counter's first sample may already hold it.
        expr: |
          sum by (worker) (
            squadsense_records_lost_total unless squadsense_records_lost_total offset 1h
              or increase(squadsense_records_lost_total[1h])
          ) > 0
        labels: {severity: critical}
        annotations: {summary: "Retention dropped records before the {{ $labels.worker }} worker had read them."}

  - name: squadsense-traffic
    rules:
      - alert: SquadsenseTicksShed
        expr: sum(rate(squadsense_events_skipped_total{reason="shed"}[2m])) > 0
        for: 5m # longer than the window, so that one short rush does not page
        labels: {severity: critical}
        annotations: {summary: Ticks wait so long that they are dropped unlabelled.}

      - alert: SquadsenseLabelsLate
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(squadsense_label_latency_seconds_bucket{worker="formations"}[5m])))
            > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of tick records take more than a second.}

      - alert: SquadsenseResultsBacklog
        expr: sum(squadsense_consumer_lag{worker="styles"}) > 10000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanize }} match results are waiting."}

      - alert: SquadsenseEventsRejected
        expr: |
          sum(rate(squadsense_events_rejected_total[5m]))
            / (sum(rate(squadsense_events_rejected_total[5m])) + sum(rate(squadsense_events_in_total[5m])))
            > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of events are rejected."}

      - alert: SquadsenseRequestsRefused
        expr: sum by (status) (rate(squadsense_requests_refused_total[2m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The gateway keeps answering {{ $labels.status }}."}

      - alert: SquadsenseNoEvents
        expr: sum(rate(squadsense_events_in_total[5m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: No event has reached a model for half an hour.}

      - alert: SquadsenseWebhookMissedAlerts
        expr: sum by (webhook) (increase(squadsense_webhook_deliveries_total{outcome="expired"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Alerts expired before the webhook {{ $labels.webhook }} took them."}

  - name: squadsense-models
    rules:
      # Each worker reports on its own squads, so these two weigh it by how many it has.
      - record: label:squadsense_label_ratio:mean
        expr: |
          sum by (label) (squadsense_label_ratio * ignoring (label) group_left squadsense_live_squads)
            / scalar(sum(squadsense_live_squads))

      - record: worker:squadsense_mean_confidence:mean
        expr: |
          sum by (worker) (squadsense_mean_confidence * ignoring (worker) group_left squadsense_live_squads)
            / scalar(sum(squadsense_live_squads))

      - alert: SquadsenseFormationsMostlyNone
        expr: label:squadsense_label_ratio:mean{label="none"} > 0.9 and on () sum(squadsense_live_squads) >= 20
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of live squads are in no formation."}

      - alert: SquadsenseFormationsUnsure
        expr: worker:squadsense_mean_confidence:mean < 0.5 and on () sum(squadsense_live_squads) >= 20
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The mean confidence of formation labels is {{ $value | humanizePercentage }}."}

      - alert: SquadsenseFightForecastsOff
        # With 100 expected, chance alone parts the two by about 7%.
        expr: |
          abs(sum(increase(squadsense_fights_came_true_total[6h]))
            / (sum(increase(squadsense_fights_expected_total[6h])) > 100) - 1) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Forecasts of fights are off by {{ $value | humanizePercentage }}."}

      - alert: SquadsenseStylesPredictBadly
        # In a game with no styles the two errors are equal but for noise, which the 2% allows for.
        expr: max(squadsense_prediction_rmse{model="styles"} / ignoring (model) squadsense_prediction_rmse{model="global"}) > 1.02
        for: 1h
        labels: {severity: warning}
        annotations: {summary: Styles predict scores worse than one regression for everybody does.}

      - alert: SquadsenseStylesUnsettled
        # The gauge keeps its last value, so it counts only while reassignments go on.
        expr: max(squadsense_reassigned_ratio and ignoring (worker) rate(squadsense_reassignment_seconds_count[30m]) > 0) > 0.5
        for: 1h
        labels: {severity: warning}
        annotations: {summary: Most players change style at each reassignment.}
