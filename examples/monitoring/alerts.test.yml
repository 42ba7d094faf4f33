# Run with `promtool test rules`. The layer "bad" sets off each alert, and the layer "good" none.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'iss_calls_total{name="bad",outcome="success"}', values: 0+900x10 }
      - { series: 'iss_rejected_total{name="bad",reason="queue_full"}', values: 0+100x10 }
      - { series: 'iss_rejected_total{name="bad",reason="ceiling"}', values: 0x6 1x4 }
      - { series: 'iss_pressure{name="bad"}', values: 0x5 1x5 }
      - { series: 'iss_jobs_rejected_total{name="bad",reason="queue_full"}', values: 0+1x10 }
      - { series: 'iss_calls_total{name="good",outcome="success"}', values: 0+900x10 }
      - { series: 'iss_rejected_total{name="good",reason="queue_full"}', values: 0+10x10 }
      - { series: 'iss_rejected_total{name="good",reason="draining"}', values: 0+500x10 }
      - { series: 'iss_rejected_total{name="good",reason="ceiling"}', values: 0x10 }
      - { series: 'iss_pressure{name="good"}', values: 0x8 1 0 }
      - { series: 'iss_jobs_rejected_total{name="good",reason="draining"}', values: 0+1x10 }
      - { series: 'iss_saturation{name="bad"}', values: 3x10 }
      - { series: 'iss_saturation{name="good"}', values: 1x10 }
      - { series: 'iss_route_rejected_total{name="bad",route="/search"}', values: 0+100x10 }
      - { series: 'iss_route_rejected_total{name="good",route="/search"}', values: 0+10x10 }
    alert_rule_test:
      - eval_time: 9m
        alertname: IssSaturated
        exp_alerts:
          - exp_labels: { name: bad, severity: warning }
            exp_annotations: { summary: bad needs 3.0 times its capacity }
      - eval_time: 9m
        alertname: IssRouteRefused
        exp_alerts:
          - exp_labels: { name: bad, route: /search, severity: warning }
            exp_annotations: { summary: bad refuses calls of /search }
      - { eval_time: 3m, alertname: IssShedding, exp_alerts: [] }
      - eval_time: 9m
        alertname: IssShedding
        exp_alerts:
          - exp_labels: { name: bad, severity: warning }
            exp_annotations: { summary: bad refuses more than 5% of its calls }
      - eval_time: 9m
        alertname: IssBackpressure
        exp_alerts:
          - exp_labels: { name: bad, severity: critical }
            exp_annotations: { summary: "bad has stopped answering, or a lossless listener has stalled" }
      - eval_time: 9m
        alertname: IssCeilingReached
        exp_alerts:
          - exp_labels: { name: bad, severity: critical }
            exp_annotations: { summary: bad has reached its ceiling on running calls }
      - eval_time: 9m
        alertname: IssJobsRefused
        exp_alerts:
          - exp_labels: { name: bad, severity: warning }
            exp_annotations: { summary: bad refuses background jobs }
