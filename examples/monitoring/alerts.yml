# Prometheus alert rules. docs/operating.md says what each means, and what to do.
groups:
  - name: tower-iss
    rules:
      - alert: IssShedding
        expr: |
          sum by (name) (rate(iss_rejected_total{reason!="draining"}[2m]))
            / (sum by (name) (rate(iss_rejected_total[2m])) + sum by (name) (rate(iss_calls_total[2m])))
            > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} refuses more than 5% of its calls"

      - alert: IssSaturated
        expr: avg by (name) (avg_over_time(iss_saturation[2m])) > 1.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.name }} needs {{ $value | printf "%.1f" }} times its capacity'

      - alert: IssRouteRefused
        expr: sum by (name, route) (rate(iss_route_rejected_total[2m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} refuses calls of {{ $labels.route }}"

      - alert: IssBackpressure
        expr: max by (name, instance) (iss_pressure) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} has stopped answering, or a lossless listener has stalled"

      - alert: IssCeilingReached
        expr: sum by (name, instance) (increase(iss_rejected_total{reason="ceiling"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} has reached its ceiling on running calls"

      - alert: IssJobsRefused
        expr: sum by (name) (rate(iss_jobs_rejected_total{reason!="draining"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} refuses background jobs"
