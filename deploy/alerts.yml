# Prometheus rules, for a scrape job called `spanfeed`. Give each cluster a job of its own, named `spanfeed…`.
groups:
  - name: spanfeed
    rules:
      - alert: SpanfeedNodeDown
        expr: up{job=~"spanfeed.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Other nodes take over its spans."
      - alert: SpanfeedAbsent
        # Pods that are gone are no longer scraped, so no `up` falls to 0. The first half is for one cluster of several.
        expr: >-
          (max by (job) (max_over_time(up{job=~"spanfeed.*"}[1d])) unless max by (job) (up{job=~"spanfeed.*"}))
          or absent_over_time(up{job=~"spanfeed.*"}[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no node of a spanfeed cluster, so its feeds stand still. Look at its pods, and at the scrape job."
      - alert: SpanfeedNoOwner
        expr: sum by (job) (spanfeed_is_owner) == 0 or max by (job) (up{job=~"spanfeed.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no owner, so nobody reports on its feeds. Look at PD and the nodes' logs."
      - alert: SpanfeedFeedBroken
        expr: max by (job, feed) (spanfeed_feed_state{state=~"error|failed"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The feed {{ $labels.feed }} needs an operator. `spanfeed cli changefeed list -o table` shows its error."
      - alert: SpanfeedSinkStalled
        expr: max by (job, feed) (spanfeed_sink_stalled) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The sink or the redo log of the feed {{ $labels.feed }} takes nothing. The nodes' logs say why."
      - alert: SpanfeedFeedBehind
        # Not one that is paused, or copying. A server has the first lag, and `spanfeed run` the second.
        expr: >-
          max by (job, feed) (spanfeed_feed_checkpoint_lag_seconds or spanfeed_checkpoint_lag_seconds) > 600
          unless on (job, feed) spanfeed_feed_state{state="stopped"} == 1
          unless on (job, feed) spanfeed_copied_ratio < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The feed {{ $labels.feed }} is over ten minutes behind."
      - alert: SpanfeedGcHoldEnding
        # Half of the default gc-ttl.
        expr: max by (job, feed) (spanfeed_feed_checkpoint_lag_seconds or spanfeed_checkpoint_lag_seconds) > 43200
        labels: {severity: critical}
        annotations:
          summary: "The feed {{ $labels.feed }} is 12 hours behind. Past gc-ttl it will need a new copy."
      - alert: SpanfeedSpansFailing
        expr: sum by (job, feed) (increase(spanfeed_span_failures_total[10m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Spans of the feed {{ $labels.feed }} keep failing. The nodes' logs say why."
      - alert: SpanfeedLongTransaction
        expr: max by (job, feed) (spanfeed_lock_age_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "An open transaction holds back the feed {{ $labels.feed }}. `spanfeed cli changefeed query` names its lock."
      - alert: SpanfeedRedoBehind
        expr: max by (job, feed) (spanfeed_redo_cut_age_seconds) > 300 unless on (job, feed) spanfeed_copied_ratio < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A disaster would cost the feed {{ $labels.feed }} over five minutes. Look at its redo storage."
      - alert: SpanfeedTargetDiffers
        expr: max by (job, feed) (spanfeed_verify_differences) > 0
        labels: {severity: critical}
        annotations:
          summary: "The target of the feed {{ $labels.feed }} differs from its source. `spanfeed cli changefeed query` names the first difference."
      - alert: SpanfeedTargetNotChecked
        # The time is 0 until the first round has ended.
        expr: >-
          max by (job, feed) (spanfeed_verify_unchecked) > 0
          or time() - max by (job, feed) (spanfeed_verify_round_time_seconds != 0) > 604800
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "The feed {{ $labels.feed }} has not compared all of its target with its source. `spanfeed cli changefeed query` tells how far it got."
