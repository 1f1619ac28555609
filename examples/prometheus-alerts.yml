# Alert rules for gannet's /metrics. Name this file under rule_files, and call the scrape job "gannet".
groups:
  - name: gannet
    rules:
      - alert: GannetDown
        expr: up{job="gannet"} == 0 or gannet_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} serves no clients"

      - alert: GannetFinding
        expr: gannet_findings{severity="critical"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has a critical finding: {{ $labels.kind }}"
          description: "gannet doctor {{ $labels.instance }} gives the cause and the fix."

      # Longer than the five minutes for which one event is a finding.
      - alert: GannetWarning
        expr: gannet_findings{severity="warning"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a lasting finding: {{ $labels.kind }}"
          description: "gannet doctor {{ $labels.instance }} gives the cause and the fix."

      - alert: GannetDiskWillFill
        expr: predict_linear(gannet_disk_free_bytes[1h], 6 * 3600) < 0 and gannet_disk_free_bytes < gannet_disk_size_bytes / 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within six hours"

      - alert: GannetLimitWillFill
        expr: predict_linear(gannet_storage_used_bytes[1h], 6 * 3600) > gannet_storage_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate {{ $labels.storage }} storage on {{ $labels.instance }} reaches its limit within six hours"
          description: "The limit is that of {{ or $labels.account \"the server\" }}."

      - alert: GannetSlowSyncs
        expr: histogram_quantile(0.9, rate(gannet_journal_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A tenth of the syncs on {{ $labels.instance }} take over {{ $value | humanizeDuration }}"

      - alert: GannetSlowCommits
        expr: histogram_quantile(0.9, rate(gannet_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A tenth of the commits on {{ $labels.instance }} take over {{ $value | humanizeDuration }}"
          description: "If its syncs are quick, look at the other servers' disks and at the network."

      - alert: GannetConsumerFallingBehind
        expr: gannet_consumer_pending_messages > 10000 and deriv(gannet_consumer_pending_messages[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.account }} > {{ $labels.stream }} > {{ $labels.consumer }} is {{ $value | humanize }} messages behind"

      - alert: GannetLinkDown
        expr: gannet_links_down > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot make a {{ $labels.kind }} link"
          description: "gannet doctor {{ $labels.instance }} says which, and why."

      # For the links that are there, since a hub with many leaves always loses a few.
      - alert: GannetLinksFlapping
        expr: increase(gannet_link_breaks_total[30m]) > 3 * clamp_min(gannet_links, 1)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} links of {{ $labels.instance }} keep breaking"

      - alert: GannetLinkBacklog
        expr: min_over_time(gannet_link_pending_bytes[5m]) > 8 * 1024 * 1024
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} link from {{ $labels.instance }} to {{ $labels.server }} is slower than its messages"

      - alert: GannetMessagesDamaged
        expr: increase(gannet_repaired_messages_total[1h]) + increase(gannet_lost_messages_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} has damaged messages"

      - alert: GannetMigrationStuck
        expr: gannet_mqtt_migration_remaining_messages > 0 and delta(gannet_mqtt_migration_remaining_messages[10m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The migration of retained messages on {{ $labels.instance }} does not advance"

      - alert: GannetImportStuck
        expr: gannet_import_remaining_bytes > 0 and delta(gannet_import_remaining_bytes[10m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The import of nats-server's store on {{ $labels.instance }} does not advance"
