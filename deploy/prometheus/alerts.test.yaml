# Each rule fires on the first series, and stays quiet on the second.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="spkstream"}', values: 1 1 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamGatewayDown
        exp_alerts:
          - exp_labels: {severity: "page", job: "spkstream"}
            exp_annotations: {summary: "The gateway does not answer Prometheus."}
  - interval: 1m
    input_series:
      - {series: 'up{job="spkstream"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamGatewayDown}
  - interval: 1m
    input_series:
      - {series: 'spkstream_ready', values: 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamNotReady
        exp_alerts:
          - exp_labels: {severity: "page"}
            exp_annotations: {summary: "New calls find no worker."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_ready', values: 0 0 1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamNotReady}
  - interval: 1m
    input_series:
      - {series: 'spkstream_calls_ended_total{source="rtp",decision="undecided",reason="overloaded"}', values: 0+3x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamCallsRefused
        exp_alerts:
          - exp_labels: {severity: "page"}
            exp_annotations: {summary: "Calls are refused as overloaded. Add workers."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_calls_ended_total{reason="overloaded"}', values: 7x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamCallsRefused}
  - interval: 1m
    input_series:
      - {series: 'spkstream_calls_ended_total{source="rtp",decision="undecided",reason="worker lost"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamCallsFailing
        exp_alerts:
          - exp_labels: {severity: "page", reason: "worker lost"}
            exp_annotations: {summary: "Calls end undecided through a fault."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_calls_ended_total{reason="too little speech"}', values: 0+9x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamCallsFailing}
  - interval: 1m
    input_series:
      - {series: 'spkstream_calls_stranded', values: 4x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamCallsStranded
        exp_alerts:
          - exp_labels: {severity: "page"}
            exp_annotations: {summary: "Live calls have lost their worker, and there is no other."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_calls_stranded', values: 0x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamCallsStranded}
  - interval: 1m
    input_series:
      - {series: 'spkstream_workers_lost_total', values: 0+1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamWorkersLost
        exp_alerts:
          - exp_labels: {severity: "ticket"}
            exp_annotations: {summary: "Workers keep dying or freezing."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_workers_lost_total', values: 0x12 1x18}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamWorkersLost}
  - interval: 1m
    input_series:
      - {series: 'spkstream_worker_load{worker="0"}', values: 0.7x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamLittleHeadroom
        exp_alerts:
          - exp_labels: {severity: "ticket"}
            exp_annotations: {summary: "The workers or the gateway are close to refusing calls."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_worker_load{worker="0"}', values: 0.7x30}
      - {series: 'spkstream_worker_load{worker="1"}', values: 0.1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamLittleHeadroom}
  - interval: 1m
    input_series:
      - {series: 'spkstream_block_seconds_bucket{le="0.3"}', values: 0+90x30}
      - {series: 'spkstream_block_seconds_bucket{le="1.0"}', values: 0+100x30}
      - {series: 'spkstream_block_seconds_bucket{le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamSlow
        exp_alerts:
          - exp_labels: {severity: "ticket"}
            exp_annotations: {summary: "Results are more than 300 ms behind the audio."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_block_seconds_bucket{le="0.3"}', values: 0+100x30}
      - {series: 'spkstream_block_seconds_bucket{le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamSlow}
  - interval: 1m
    input_series:
      - {series: 'spkstream_audit_waiting', values: 0+500x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamAuditStalled
        exp_alerts:
          - exp_labels: {severity: "page"}
            exp_annotations: {summary: "The store is not taking decisions for the audit log."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_audit_waiting', values: 12x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamAuditStalled}
  - interval: 1m
    input_series:
      - {series: 'spkstream_webhook_events_total{webhook="0",outcome="failed"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamWebhookLoss
        exp_alerts:
          - exp_labels: {severity: "ticket", webhook: "0"}
            exp_annotations: {summary: "Events did not reach a webhook."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_webhook_events_total{outcome="retried"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamWebhookLoss}
  - interval: 1m
    input_series:
      - {series: 'spkstream_self_check_rate', values: 0.03x30}
      - {series: 'spkstream_self_check_target', values: 0.01x30}
      - {series: 'spkstream_self_check_trials', values: 2000x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamFalseAccepts
        exp_alerts:
          - exp_labels: {severity: "ticket"}
            exp_annotations: {summary: "Impostor trials on live calls pass at twice the rate asked for. Calibrate on your calls."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_self_check_rate', values: 0.03x30}
      - {series: 'spkstream_self_check_target', values: 0.01x30}
      - {series: 'spkstream_self_check_trials', values: 60x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamFalseAccepts}
  - interval: 1m
    input_series:
      - {series: 'spkstream_alerts_total{kind="attempts"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamAccountsAttacked
        exp_alerts:
          - exp_labels: {severity: "ticket", kind: "attempts"}
            exp_annotations: {summary: "Accounts keep reaching the limit on failed attempts."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_alerts_total{kind="watchlist"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamAccountsAttacked}
  - interval: 1m
    input_series:
      - {series: 'spkstream_http_refusals_total{kind="token"}', values: 0+50x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpkstreamRequestsRefused
        exp_alerts:
          - exp_labels: {severity: "ticket", kind: "token"}
            exp_annotations: {summary: "Many HTTP requests or connections are turned away."}
  - interval: 1m
    input_series:
      - {series: 'spkstream_http_refusals_total{kind="token"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpkstreamRequestsRefused}
