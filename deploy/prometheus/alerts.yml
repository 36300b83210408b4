# These rules expect the scrape job to be named "outrigger".
groups:
  - name: outrigger
    rules:
      - alert: OutriggerDown
        # Service discovery drops a stopped gateway, so its `up` may vanish rather than fall to 0.
        expr: up{job="outrigger"} == 0 or absent(up{job="outrigger"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A gateway cannot be scraped
          description: Read its log. Exit code 2 means that its configuration is wrong.

      - alert: OutriggerCallsFailing
        expr: |
          sum by (model) (rate(outrigger_requests_total{status=~"5.."}[5m]))
            / sum by (model) (rate(outrigger_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of calls to "{{ $labels.model }}" end in a 5xx'
          description: Retries are not enough. Check the provider, or give the model `fallbacks`.

      - alert: OutriggerCallsThrottled
        expr: |
          sum by (model) (rate(outrigger_requests_total{status="429"}[5m]))
            / sum by (model) (rate(outrigger_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of calls to "{{ $labels.model }}" end in a 429'
          description: More is asked than waiting can absorb. Add keys or `fallbacks`, or raise `max_wait`.

      - alert: OutriggerQueueSlow
        expr: histogram_quantile(0.95, sum by (upstream, le) (rate(outrigger_queue_wait_seconds_bucket[5m]))) > 30
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One call in twenty waits over 30 s for "{{ $labels.upstream }}"
          description: Add keys, or send batch work with the priority `low`.

      - alert: OutriggerCircuitOpen
        # The window bridges the moments when the breaker lets a trial call through.
        expr: max by (upstream, model) (max_over_time(outrigger_circuit_open[1m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Calls to "{{ $labels.model }}" at "{{ $labels.upstream }}" are being held back
          description: The upstream keeps failing. Calls resume by themselves once it recovers.

      - alert: OutriggerKeyUnusable
        expr: max by (upstream, key, state) (outrigger_key_state{state!="ok"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Key {{ $labels.key }} of "{{ $labels.upstream }}" is {{ $labels.state }}
          description: Replace the key or add credit. Keys are counted from 0, in the order of `api_keys`.

      - alert: OutriggerPaymentRefused
        # A series is born at its first refusal, which `increase` cannot see; the second line does.
        expr: |
          sum(increase(outrigger_requests_total{status="402"}[10m])) > 0
            or sum(outrigger_requests_total{status="402"} unless outrigger_requests_total{status="402"} offset 10m)
        labels:
          severity: warning
        annotations:
          summary: Calls are being refused with 402
          description: A budget is spent, a budgeted model has no price, or the provider wants payment.

      - alert: OutriggerSpendingSpike
        expr: |
          sum by (agent) (increase(outrigger_cost_usd_total[1h])) > 5
            unless sum by (agent) (increase(outrigger_cost_usd_total[1h]))
              <= 3 * sum by (agent) (increase(outrigger_cost_usd_total[1d] offset 1h)) / 24
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '"{{ $labels.agent }}" spent ${{ $value | printf "%.0f" }} in the last hour'
          description: That is over three times its usual hour. If it is looping, give it a `daily_budget_usd`.

      - alert: OutriggerToolCallsFailing
        expr: |
          sum(rate(outrigger_tool_calls_total{result="failed"}[15m]))
            / sum(rate(outrigger_tool_calls_total[15m])) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of tool calls could not be repaired'
          description: Simplify the tools' schemas, or use a stronger model.
