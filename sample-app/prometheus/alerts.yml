groups:
  - name: rate-limit
    rules:
      - alert: RateLimitStoreDown
        expr: rate_limit_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} cannot use its store, so onStoreFailure decides.'

      - alert: RateLimitStoreFlapping
        expr: sum by (job, instance) (increase(rate_limit_store_failures_total[15m])) > 3
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} keeps losing its store.'

      # Half of the default deadline of 100 ms.
      - alert: RateLimitStoreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(rate_limit_store_duration_bucket[5m]))) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Over 1% of the store calls of {{ $labels.job }} take more than 50 ms.'

      # A 503 is the service's trouble. Maintenance is left out, because someone chose it.
      - alert: RateLimitShedding
        expr: sum by (job, reason) (rate(rate_limit_shed_total{reason!="maintenance"}[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.job }} answers 503 for reason {{ $labels.reason }}.'

      # A 429 is one caller's trouble, so only a large share of real traffic is news.
      - alert: RateLimitManyRefusals
        expr: |
          (
            sum by (job, policy) (rate(rate_limit_decisions_total{result=~"refused|banned"}[5m])) > 1
          ) / sum by (job, policy) (rate(rate_limit_decisions_total[5m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Policy {{ $labels.policy }} of {{ $labels.job }} answers over 10% of its requests with 429.'

      - alert: RateLimitEvicting
        expr: sum by (job, instance) (rate(rate_limit_evictions_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The memory store of {{ $labels.instance }} is full and forgets counts early.'
