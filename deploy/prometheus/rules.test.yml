# promtool test rules deploy/prometheus/rules.test.yml
#
# Most cases ask for all that is firing, so an alert that should be quiet fails them too.
rule_files: [rules.yml]

tests:
  - name: a healthy system raises nothing, through a short rush and a little bad input
    interval: 1m
    input_series:
      - &gateway {series: 'up{job="squadsense-gateway", instance="g"}', values: 1x90}
      - &styles {series: 'squadsense_consumer_lag{worker="styles", instance="s"}', values: 0x90}
      - &formations {series: 'squadsense_consumer_lag{worker="formations", instance="f"}', values: 40x90}
      - {series: 'squadsense_events_in_total{type="tick"}', values: 0+9000x90}
      - {series: 'squadsense_batch_size_count{worker="styles", instance="s"}', values: 7x90}
      - {series: 'squadsense_batch_size_count{worker="formations", instance="f"}', values: 0+600x90}
      - {series: 'squadsense_waiting{worker="styles", instance="s"}', values: 0x90}
      - {series: 'squadsense_state_lost{instance="s"}', values: 0x90}
      - {series: 'squadsense_events_skipped_total{reason="shed"}', values: 0x9 500x80}
      - {series: 'squadsense_events_skipped_total{reason="uncounted"}', values: 0+50x90}
      - {series: 'squadsense_events_rejected_total{reason="missing"}', values: 0+45x90}
      - {series: 'squadsense_requests_refused_total{status="401"}', values: 0+1x90}
      - {series: 'squadsense_webhook_deliveries_total{webhook="ops", outcome="failed"}', values: 0+1x90}
      - {series: 'squadsense_label_latency_seconds_bucket{worker="formations", le="1.0"}', values: 0+995x90}
      - {series: 'squadsense_label_latency_seconds_bucket{worker="formations", le="2.5"}', values: 0+1000x90}
      - {series: 'squadsense_label_latency_seconds_bucket{worker="formations", le="+Inf"}', values: 0+1000x90}
      - {series: 'squadsense_prediction_rmse{model="styles"}', values: 0.505x90}
      - {series: 'squadsense_prediction_rmse{model="global"}', values: 0.5x90}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 80m, exp_samples: []}

  - name: the last gateway stops answering, and the last styles worker vanishes
    interval: 1m
    input_series:
      - {series: 'up{job="squadsense-gateway", instance="g"}', values: 1x4 0x20}
      - {series: 'up{job="something-else", instance="x"}', values: 0x25}
      - {series: 'squadsense_consumer_lag{worker="styles", instance="s"}', values: 0x4 stale}
      - *formations
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SquadsenseGatewayMissing"}', value: 1}
          - {labels: '{alertname="SquadsenseWorkerMissing"}', value: 1}
          - {labels: '{alertname="SquadsenseProcessDown"}', value: 1}
    alert_rule_test:
      - alertname: SquadsenseWorkerMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, worker: styles}
            exp_annotations: {summary: No styles worker is running.}

  - name: the archive worker vanishes, and no other process names the archive
    interval: 1m
    input_series:
      - *gateway
      - *styles
      - *formations
      - {series: 'squadsense_archive_expected{instance="g"}', values: 0x90}
      - {series: 'squadsense_archive_expected{instance="a"}', values: 1x4 stale}
      - {series: 'squadsense_consumer_lag{worker="archive", instance="a"}', values: 0x4 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
    alert_rule_test:
      - alertname: SquadsenseWorkerMissing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, worker: archive}
            exp_annotations: {summary: No archive worker is running.}

  - name: a worker that waits for Redis is not also stalled, and Redis comes back empty
    interval: 1m
    input_series:
      - *gateway
      - *styles
      - *formations
      - {series: 'squadsense_batch_size_count{worker="formations", instance="f"}', values: 7x20}
      - {series: 'squadsense_waiting{worker="formations", instance="f"}', values: 1x9 0x10}
      - {series: 'squadsense_state_lost{instance="f"}', values: 0x9 1x10}
      - {series: 'squadsense_state_lost{instance="g"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: [{labels: '{alertname="SquadsenseWorkerWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="SquadsenseStateLost"}', value: 1}]}

  - name: a worker that has just started finds records lost, and later finds more
    interval: 1m
    input_series:
      - {series: 'up{job="squadsense-gateway", instance="g"}', values: 1x200}
      - {series: 'squadsense_consumer_lag{worker="styles", instance="s"}', values: 0x200}
      - {series: 'squadsense_consumer_lag{worker="formations", instance="f"}', values: 0x200}
      - {series: 'squadsense_events_in_total{type="tick"}', values: 0+9000x200}
      - {series: 'squadsense_records_lost_total{worker="styles", instance="s"}', values: _x5 40x90 55x90}
      - {series: 'squadsense_records_lost_total{worker="formations", instance="f"}', values: 0x200}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: &lost [{labels: '{alertname="SquadsenseRecordsLost"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: []}
      - {expr: *firing, eval_time: 100m, exp_samples: *lost}

  - name: one worker stalls while another carries on
    interval: 1m
    input_series:
      - *gateway
      - *styles
      - *formations
      - {series: 'squadsense_batch_size_count{worker="formations", instance="f"}', values: 7x20}
      - {series: 'squadsense_consumer_lag{worker="formations", instance="f2"}', values: 40x20}
      - {series: 'squadsense_batch_size_count{worker="formations", instance="f2"}', values: 0+600x20}
    alert_rule_test:
      - alertname: SquadsenseWorkerStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, worker: formations, instance: f}
            exp_annotations: {summary: The formations worker at f has lag and makes no progress.}

  - name: the workers are overloaded
    interval: 1m
    input_series:
      - *gateway
      - *formations
      - {series: 'squadsense_consumer_lag{worker="styles", instance="s"}', values: 6000x20}
      - {series: 'squadsense_consumer_lag{worker="styles", instance="s2"}', values: 6000x20}
      - {series: 'squadsense_events_skipped_total{reason="shed"}', values: 0+100x20}
      - {series: 'squadsense_label_latency_seconds_bucket{worker="formations", le="1.0"}', values: 0+950x20}
      - {series: 'squadsense_label_latency_seconds_bucket{worker="formations", le="2.5"}', values: 0+1000x20}
      - {series: 'squadsense_label_latency_seconds_bucket{worker="formations", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SquadsenseTicksShed"}', value: 1}
          - {labels: '{alertname="SquadsenseLabelsLate"}', value: 1}
          - {labels: '{alertname="SquadsenseResultsBacklog"}', value: 1}

  - name: a game's patch breaks every event, its key and its webhook
    interval: 1m
    input_series:
      - *gateway
      - *styles
      - *formations
      - {series: 'squadsense_events_in_total{type="tick"}', values: 9000x40}
      - {series: 'squadsense_events_rejected_total{reason="missing"}', values: 0+9000x40}
      - {series: 'squadsense_requests_refused_total{status="401"}', values: 0+60x40}
      - {series: 'squadsense_webhook_deliveries_total{webhook="ops", outcome="expired"}', values: 0x30 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="SquadsenseEventsRejected"}', value: 1}
          - {labels: '{alertname="SquadsenseRequestsRefused"}', value: 1}
          - {labels: '{alertname="SquadsenseNoEvents"}', value: 1}
          - {labels: '{alertname="SquadsenseWebhookMissedAlerts"}', value: 1}

  - name: formations go wrong, and an idle worker's zeros do not hide it
    interval: 1m
    input_series:
      - *gateway
      - *styles
      - *formations
      - {series: 'squadsense_live_squads{instance="f"}', values: 4x39 64x40}
      - {series: 'squadsense_label_ratio{label="none", instance="f"}', values: 1x80}
      - {series: 'squadsense_mean_confidence{worker="formations", instance="f"}', values: 0.25x80}
      - {series: 'squadsense_live_squads{instance="idle"}', values: 0x80}
      - {series: 'squadsense_label_ratio{label="none", instance="idle"}', values: 0x80}
      - {series: 'squadsense_mean_confidence{worker="formations", instance="idle"}', values: 0x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 39m, exp_samples: []} # four squads are too few to judge by
      - expr: sum(worker:squadsense_mean_confidence:mean)
        eval_time: 75m
        exp_samples: [{labels: "{}", value: 0.25}]
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="SquadsenseFormationsMostlyNone"}', value: 1}
          - {labels: '{alertname="SquadsenseFormationsUnsure"}', value: 1}

  - name: forecasts of fights come true, and then stop
    interval: 1m
    input_series:
      - {series: 'up{job="squadsense-gateway", instance="g"}', values: 1x240}
      - {series: 'squadsense_consumer_lag{worker="styles", instance="s"}', values: 0x240}
      - {series: 'squadsense_consumer_lag{worker="formations", instance="f"}', values: 0x240}
      - {series: 'squadsense_fights_expected_total{instance="f"}', values: 0+2x240}
      - {series: 'squadsense_fights_came_true_total{instance="f"}', values: 0x40 100+2x80 260x119}
    promql_expr_test:
      - {expr: *firing, eval_time: 39m, exp_samples: []}
      - {expr: *firing, eval_time: 120m, exp_samples: []}
      - {expr: *firing, eval_time: 230m, exp_samples: [{labels: '{alertname="SquadsenseFightForecastsOff"}', value: 1}]}

  - name: styles go wrong, until the reassignments stop
    interval: 1m
    input_series:
      - {series: 'up{job="squadsense-gateway", instance="g"}', values: 1x120}
      - {series: 'squadsense_consumer_lag{worker="styles", instance="s"}', values: 0x120}
      - {series: 'squadsense_consumer_lag{worker="formations", instance="f"}', values: 0x120}
      - {series: 'squadsense_prediction_rmse{model="styles", instance="s"}', values: 0.6x120}
      - {series: 'squadsense_prediction_rmse{model="global", instance="s"}', values: 0.5x120}
      - {series: 'squadsense_reassigned_ratio{worker="styles", instance="s"}', values: 0.7x120}
      - {series: 'squadsense_reassignment_seconds_count{instance="s"}', values: 0+1x70 70x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="SquadsenseStylesPredictBadly"}', value: 1}
          - {labels: '{alertname="SquadsenseStylesUnsettled"}', value: 1}
      - {expr: *firing, eval_time: 110m, exp_samples: [{labels: '{alertname="SquadsenseStylesPredictBadly"}', value: 1}]}
