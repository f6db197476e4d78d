# For `promtool test rules`: each alert beside series that must not raise it.
rule_files: [../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="spanfeed", instance="a"}', values: 0+0x10}
      - {series: 'up{job="spanfeed", instance="b"}', values: 1+0x10}
      - {series: 'up{job="tikv", instance="c"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedNodeDown
        exp_alerts:
          - exp_labels: {job: spanfeed, instance: a, severity: warning}
            exp_annotations: {summary: "a does not answer. Other nodes take over its spans."}
  - interval: 1m
    input_series:
      - {series: 'up{job="spanfeed", instance="a"}', values: 1 1 1 stale}
      - {series: 'up{job="spanfeed-well", instance="replaced"}', values: 1 1 1 stale}
      - {series: 'up{job="spanfeed-well", instance="b"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedAbsent
        exp_alerts:
          - exp_labels: {job: spanfeed, severity: critical}
            exp_annotations: &absent {summary: "Prometheus finds no node of a spanfeed cluster, so its feeds stand still. Look at its pods, and at the scrape job."}
  - interval: 1m
    input_series:
      - {series: 'up{job="tikv", instance="c"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *absent
  - interval: 1m
    input_series:
      - {series: 'spanfeed_is_owner{job="spanfeed", instance="a"}', values: 0+0x10}
      - {series: 'spanfeed_is_owner{job="spanfeed", instance="b"}', values: 1+0x10}
      - {series: 'spanfeed_is_owner{job="spanfeed-lost", instance="c"}', values: 0+0x10}
      - {series: 'up{job="spanfeed-dead", instance="d"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedNoOwner
        exp_alerts:
          - exp_labels: {job: spanfeed-lost, severity: critical}
            exp_annotations: {summary: "spanfeed-lost has no owner, so nobody reports on its feeds. Look at PD and the nodes' logs."}
          - exp_labels: {job: spanfeed-dead, severity: critical}
            exp_annotations: {summary: "spanfeed-dead has no owner, so nobody reports on its feeds. Look at PD and the nodes' logs."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_feed_state{job="spanfeed", feed="broken", state="failed"}', values: 1+0x10}
      - {series: 'spanfeed_feed_state{job="spanfeed", feed="well", state="error"}', values: 0+0x10}
      - {series: 'spanfeed_feed_state{job="spanfeed", feed="well", state="normal"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedFeedBroken
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: broken, severity: critical}
            exp_annotations: {summary: "The feed broken needs an operator. `spanfeed cli changefeed list -o table` shows its error."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_sink_stalled{job="spanfeed", feed="stalled"}', values: 1+0x10}
      - {series: 'spanfeed_sink_stalled{job="spanfeed", feed="well"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedSinkStalled
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: stalled, severity: warning}
            exp_annotations: {summary: "The sink or the redo log of the feed stalled takes nothing. The nodes' logs say why."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_feed_checkpoint_lag_seconds{job="spanfeed", feed="slow"}', values: 700+0x10}
      - {series: 'spanfeed_checkpoint_lag_seconds{job="spanfeed", feed="alone"}', values: 700+0x10}
      - {series: 'spanfeed_feed_checkpoint_lag_seconds{job="spanfeed", feed="well"}', values: 7+0x10}
      - {series: 'spanfeed_feed_checkpoint_lag_seconds{job="spanfeed", feed="paused"}', values: 700+0x10}
      - {series: 'spanfeed_feed_state{job="spanfeed", feed="paused", state="stopped"}', values: 1+0x10}
      - {series: 'spanfeed_feed_state{job="spanfeed", feed="slow", state="stopped"}', values: 0+0x10}
      - {series: 'spanfeed_feed_checkpoint_lag_seconds{job="spanfeed", feed="copying"}', values: 700+0x10}
      - {series: 'spanfeed_copied_ratio{job="spanfeed", feed="copying"}', values: 0.5+0x10}
      - {series: 'spanfeed_copied_ratio{job="spanfeed", feed="slow"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedFeedBehind
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: slow, severity: warning}
            exp_annotations: {summary: "The feed slow is over ten minutes behind."}
          - exp_labels: {job: spanfeed, feed: alone, severity: warning}
            exp_annotations: {summary: "The feed alone is over ten minutes behind."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_feed_checkpoint_lag_seconds{job="spanfeed", feed="old"}', values: 50000+0x10}
      - {series: 'spanfeed_feed_checkpoint_lag_seconds{job="spanfeed", feed="slow"}', values: 700+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedGcHoldEnding
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: old, severity: critical}
            exp_annotations: {summary: "The feed old is 12 hours behind. Past gc-ttl it will need a new copy."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_span_failures_total{job="spanfeed", feed="often"}', values: 0+1x10}
      - {series: 'spanfeed_span_failures_total{job="spanfeed", feed="once"}', values: 0 0 0 1+0x7}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedSpansFailing
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: often, severity: warning}
            exp_annotations: {summary: "Spans of the feed often keep failing. The nodes' logs say why."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_lock_age_seconds{job="spanfeed", feed="held"}', values: 400+0x10}
      - {series: 'spanfeed_lock_age_seconds{job="spanfeed", feed="well"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedLongTransaction
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: held, severity: warning}
            exp_annotations: {summary: "An open transaction holds back the feed held. `spanfeed cli changefeed query` names its lock."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_redo_cut_age_seconds{job="spanfeed", feed="slow"}', values: 400+0x10}
      - {series: 'spanfeed_redo_cut_age_seconds{job="spanfeed", feed="well"}', values: 9+0x10}
      - {series: 'spanfeed_redo_cut_age_seconds{job="spanfeed", feed="copying"}', values: 400+0x10}
      - {series: 'spanfeed_copied_ratio{job="spanfeed", feed="copying"}', values: 0.5+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedRedoBehind
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: slow, severity: warning}
            exp_annotations: {summary: "A disaster would cost the feed slow over five minutes. Look at its redo storage."}
  - interval: 1m
    input_series:
      - {series: 'spanfeed_verify_differences{job="spanfeed", feed="wrong"}', values: 3+0x10}
      - {series: 'spanfeed_verify_differences{job="spanfeed", feed="well"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: SpanfeedTargetDiffers
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: wrong, severity: critical}
            exp_annotations: {summary: "The target of the feed wrong differs from its source. `spanfeed cli changefeed query` names the first difference."}
  # The clock of a test starts at 0, so a time before that is long ago.
  - interval: 4m
    input_series:
      - {series: 'spanfeed_verify_unchecked{job="spanfeed", feed="unreadable"}', values: 1+0x380}
      - {series: 'spanfeed_verify_round_time_seconds{job="spanfeed", feed="slow"}', values: -700000+0x380}
      - {series: 'spanfeed_verify_unchecked{job="spanfeed", feed="well"}', values: 0+0x380}
      - {series: 'spanfeed_verify_round_time_seconds{job="spanfeed", feed="well"}', values: 0+240x380}
    alert_rule_test:
      - eval_time: 25h
        alertname: SpanfeedTargetNotChecked
        exp_alerts:
          - exp_labels: {job: spanfeed, feed: slow, severity: warning}
            exp_annotations: {summary: "The feed slow has not compared all of its target with its source. `spanfeed cli changefeed query` tells how far it got."}
          - exp_labels: {job: spanfeed, feed: unreadable, severity: warning}
            exp_annotations: {summary: "The feed unreadable has not compared all of its target with its source. `spanfeed cli changefeed query` tells how far it got."}
