# Alert rules for Muster. They assume that its scrape job is named muster.
groups:
  - name: muster
    rules:
      - alert: MusterDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its proxies keep what they have, and try the other replicas."

      - alert: MusterNotReady
        expr: muster_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no catalog to serve. muster status says why."

      - alert: MusterSourceFailing
        expr: muster_source_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read {{ $labels.source }}, and serves its last good content."

      - alert: MusterDataStale
        expr: muster_source_data_age_seconds > 900 and muster_source_up == 0
        labels: {severity: critical}
        annotations:
          summary: "The data from {{ $labels.source }} on {{ $labels.instance }} is {{ $value | humanizeDuration }} old."

      - alert: MusterRemovalsHeld
        expr: muster_source_held_removals > 0
        labels: {severity: critical}
        annotations:
          summary: "Much of {{ $labels.source }} has gone at once. Restore it before the hold ends, or run muster release."

      - alert: MusterConfigurationRejected
        expr: muster_proxies{state="rejected"} > 0 or muster_xds_quarantined_inputs > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Proxies of {{ $labels.instance }} reject part of their configuration. muster status names it."

      - alert: MusterChangesSlow
        expr: histogram_quantile(0.99, rate(muster_xds_change_to_ack_seconds_bucket[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slowest changes take {{ $value | humanizeDuration }} to reach the proxies of {{ $labels.instance }}."

      - alert: MusterProxiesWaiting
        expr: muster_proxies{state="waiting"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Proxies of {{ $labels.instance }} wait for a registration or a source."

      - alert: MusterProxiesRefused
        expr: rate(muster_xds_refusals_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients: {{ $labels.reason }}."

      - alert: MusterProblems
        expr: muster_problems > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} has {{ $value }} problems. muster status lists each, with its fix."

      # A leaf is renewed before half of its life is over, so this suits a life of 24 hours or more.
      - alert: MusterLeafNotRenewed
        expr: muster_certificate_expiry_seconds{kind="leaf"} < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A proxy's mesh certificate ends in {{ $value | humanizeDuration }}. muster status says why it is not renewed."

      - alert: MusterCertificateExpiring
        expr: muster_certificate_expiry_seconds{kind!="leaf"} < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A certificate of the kind {{ $labels.kind }} ends in {{ $value | humanizeDuration }}."

      - alert: MusterOverrideForgotten
        expr: muster_override_oldest_age_seconds > 86400
        labels: {severity: info}
        annotations:
          summary: "A {{ $labels.kind }} has been in force for {{ $value | humanizeDuration }}. muster status has its reason."
