# Alert rules for Prometheus. README.md has the scrape job; `promtool test rules alerts.test.yaml` tests them.
groups:
  - name: spkstream
    rules:
      - alert: SpkstreamGatewayDown
        expr: up{job="spkstream"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The gateway does not answer Prometheus.
      - alert: SpkstreamNotReady
        expr: spkstream_ready == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: New calls find no worker.
      - alert: SpkstreamCallsRefused
        expr: >-
          sum without (source, decision, reason) (increase(spkstream_calls_ended_total{reason="overloaded"}[5m])) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Calls are refused as overloaded. Add workers.
      - alert: SpkstreamCallsFailing
        expr: >-
          sum without (source, decision) (increase(spkstream_calls_ended_total{
            reason=~"worker lost|scorer failed|store too slow|kills workers|unreadable audio|encrypted media|mixed audio"
          }[10m])) > 3
        labels: {severity: page}
        annotations:
          summary: Calls end undecided through a fault.
      - alert: SpkstreamCallsStranded
        expr: spkstream_calls_stranded > 0
        labels: {severity: page}
        annotations:
          summary: Live calls have lost their worker, and there is no other.
      - alert: SpkstreamWorkersLost
        expr: increase(spkstream_workers_lost_total[15m]) > 2
        labels: {severity: ticket}
        annotations:
          summary: Workers keep dying or freezing.
      - alert: SpkstreamLittleHeadroom
        expr: avg without (worker) (spkstream_worker_load) > 0.6 or spkstream_gateway_load > 0.7
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The workers or the gateway are close to refusing calls.
      - alert: SpkstreamSlow
        expr: histogram_quantile(0.99, rate(spkstream_block_seconds_bucket[5m])) > 0.3
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Results are more than 300 ms behind the audio.
      - alert: SpkstreamAuditStalled
        expr: spkstream_audit_waiting > 1000 or increase(spkstream_audit_dropped_total[15m]) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The store is not taking decisions for the audit log.
      - alert: SpkstreamWebhookLoss
        expr: sum without (outcome) (increase(spkstream_webhook_events_total{outcome=~"failed|dropped"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Events did not reach a webhook.
      - alert: SpkstreamFalseAccepts
        expr: spkstream_self_check_rate > 2 * spkstream_self_check_target and spkstream_self_check_trials > 1000
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Impostor trials on live calls pass at twice the rate asked for. Calibrate on your calls.
      - alert: SpkstreamAccountsAttacked
        expr: increase(spkstream_alerts_total{kind="attempts"}[15m]) > 5
        labels: {severity: ticket}
        annotations:
          summary: Accounts keep reaching the limit on failed attempts.
      - alert: SpkstreamRequestsRefused
        expr: increase(spkstream_http_refusals_total[10m]) > 100
        labels: {severity: ticket}
        annotations:
          summary: Many HTTP requests or connections are turned away.
