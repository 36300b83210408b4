# For `promtool test rules`. A case with no exp_alerts expects silence.
rule_files: [../../../deploy/prometheus/alerts.yml]

tests:
  - name: a gateway stops answering, and then leaves service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="outrigger", instance="a"}', values: 1 0 1 0 0 0 0 stale}
    alert_rule_test:
      - {alertname: OutriggerDown, eval_time: 3m}
      - alertname: OutriggerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: outrigger, instance: a}
            exp_annotations: &down
              summary: A gateway cannot be scraped
              description: Read its log. Exit code 2 means that its configuration is wrong.
      - alertname: OutriggerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: outrigger}
            exp_annotations: *down

  - name: one model fails, one is throttled, and one does a little of both
    interval: 1m
    input_series:
      - {series: 'outrigger_requests_total{model="failing", status="200"}', values: 0+90x20}
      - {series: 'outrigger_requests_total{model="failing", status="502"}', values: 0+10x20}
      - {series: 'outrigger_requests_total{model="busy", status="200"}', values: 0+80x20}
      - {series: 'outrigger_requests_total{model="busy", status="429"}', values: 0+20x20}
      - {series: 'outrigger_requests_total{model="fine", status="200"}', values: 0+92x20}
      - {series: 'outrigger_requests_total{model="fine", status="429"}', values: 0+4x20}
      - {series: 'outrigger_requests_total{model="fine", status="500"}', values: 0+4x20}
    alert_rule_test:
      - {alertname: OutriggerCallsFailing, eval_time: 5m}
      - {alertname: OutriggerCallsThrottled, eval_time: 5m}
      - alertname: OutriggerCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, model: failing}
            exp_annotations:
              summary: 10% of calls to "failing" end in a 5xx
              description: Retries are not enough. Check the provider, or give the model `fallbacks`.
      - alertname: OutriggerCallsThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: busy}
            exp_annotations:
              summary: 20% of calls to "busy" end in a 429
              description: More is asked than waiting can absorb. Add keys or `fallbacks`, or raise `max_wait`.

  - name: one upstream's queue is slow
    interval: 1m
    input_series:
      - {series: 'outrigger_queue_wait_seconds_bucket{upstream="slow", le="30"}', values: 0+90x20}
      - {series: 'outrigger_queue_wait_seconds_bucket{upstream="slow", le="60"}', values: 0+100x20}
      - {series: 'outrigger_queue_wait_seconds_bucket{upstream="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'outrigger_queue_wait_seconds_bucket{upstream="quick", le="30"}', values: 0+97x20}
      - {series: 'outrigger_queue_wait_seconds_bucket{upstream="quick", le="60"}', values: 0+100x20}
      - {series: 'outrigger_queue_wait_seconds_bucket{upstream="quick", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: OutriggerQueueSlow, eval_time: 5m}
      - alertname: OutriggerQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: slow}
            exp_annotations:
              summary: One call in twenty waits over 30 s for "slow"
              description: Add keys, or send batch work with the priority `low`.

  - name: a circuit opens, with a trial call halfway, and closes
    interval: 30s
    input_series:
      - {series: 'outrigger_circuit_open{upstream="relay", model="m"}', values: 1+0x5 stale 1+0x7 stale}
      - {series: 'outrigger_circuit_open{upstream="other"}', values: 0+0x20}
    alert_rule_test:
      - alertname: OutriggerCircuitOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: relay, model: m}
            exp_annotations:
              summary: Calls to "m" at "relay" are being held back
              description: The upstream keeps failing. Calls resume by themselves once it recovers.
      - {alertname: OutriggerCircuitOpen, eval_time: 10m}

  - name: two replicas see one key revoked
    interval: 1m
    input_series:
      - {series: 'outrigger_key_state{instance="a", upstream="relay", key="0", state="ok"}', values: 1+0x10}
      - {series: 'outrigger_key_state{instance="a", upstream="relay", key="1", state="revoked"}', values: 1+0x10}
      - {series: 'outrigger_key_state{instance="b", upstream="relay", key="1", state="revoked"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: OutriggerKeyUnusable, eval_time: 2m}
      - alertname: OutriggerKeyUnusable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: relay, key: "1", state: revoked}
            exp_annotations:
              summary: Key 1 of "relay" is revoked
              description: Replace the key or add credit. Keys are counted from 0, in the order of `api_keys`.

  - name: a first 402, and much later a second
    interval: 1m
    input_series:
      - {series: 'outrigger_requests_total{status="402"}', values: _ _ 1+0x20 2+0x5}
    alert_rule_test:
      - alertname: OutriggerPaymentRefused
        eval_time: 3m
        exp_alerts: &refused
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Calls are being refused with 402
              description: A budget is spent, a budgeted model has no price, or the provider wants payment.
      - {alertname: OutriggerPaymentRefused, eval_time: 20m}
      - {alertname: OutriggerPaymentRefused, eval_time: 25m, exp_alerts: *refused}

  - name: after a day, one agent's spending rises tenfold
    interval: 5m
    input_series:
      - {series: 'outrigger_cost_usd_total{agent="looping"}', values: 0+0.1x311 31.2+1x24}
      - {series: 'outrigger_cost_usd_total{agent="steady"}', values: 0+2x336}
      - {series: 'outrigger_cost_usd_total{agent="small"}', values: 0+0x311 0+0.1x24}
    alert_rule_test:
      - {alertname: OutriggerSpendingSpike, eval_time: 26h}
      - alertname: OutriggerSpendingSpike
        eval_time: 27h10m
        exp_alerts:
          - exp_labels: {severity: warning, agent: looping}
            exp_annotations:
              summary: '"looping" spent $12 in the last hour'
              description: That is over three times its usual hour. If it is looping, give it a `daily_budget_usd`.

  - name: tool calls fail for half an hour, and are then all repaired
    interval: 1m
    input_series:
      - {series: 'outrigger_tool_calls_total{result="repaired"}', values: 0+9x60}
      - {series: 'outrigger_tool_calls_total{result="failed"}', values: 0+1x30 30+0x29}
    alert_rule_test:
      - alertname: OutriggerToolCallsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 10% of tool calls could not be repaired
              description: Simplify the tools' schemas, or use a stronger model.
      - {alertname: OutriggerToolCallsFailing, eval_time: 50m}
