# Prometheus's alert rules. They need no job names: only a drafter has num_verifiers, and only a verifier num_streams.
groups:
  - name: treespec
    rules:
      - alert: TreespecServiceDown
        expr: up == 0 and on (instance) last_over_time(treespec:num_requests_running[1h])
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has stopped answering scrapes."}
      - alert: TreespecNoVerifier
        expr: treespec:num_verifiers == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The drafter {{ $labels.instance }} has no verifier. Its log gives the cause."}
      - alert: TreespecVerifierSetAside
        expr: max_over_time(treespec:num_verifiers_set_aside[5m]) > 0 or increase(treespec:num_retries_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A verifier gives NaN or has other weights. The log of {{ $labels.instance }} names it."}
      - alert: TreespecRequestsFail
        expr: >-
          sum by (instance) (rate(treespec:request_failure_total{reason="error"}[5m]))
          > 0.01 * sum by (instance) (rate(treespec:request_success_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "More than 1% of the requests to {{ $labels.instance }} fail through no fault of theirs."}
      - alert: TreespecRequestsWait
        expr: histogram_quantile(0.9, rate(treespec:request_queue_time_seconds_bucket[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A tenth of the requests to {{ $labels.instance }} wait over 10 s. Add a verifier."}
      - alert: TreespecCacheTooSmall
        expr: >-
          sum by (instance) (rate(treespec:num_preemptions_total[10m]))
          > 0.1 * sum by (instance) (rate(treespec:request_success_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests to {{ $labels.instance }} keep losing their cache to each other."}
      - alert: TreespecDraftingFails
        expr: increase(treespec:spec_decode_fallbacks_total{reason="error"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The draft model of {{ $labels.instance }} fails, so requests decode plainly."}
