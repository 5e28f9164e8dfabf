# Alerts for servers and sentinels that have metrics-port. List this file under rule_files in
# prometheus.yml. docs/metrics.md describes the metrics.
groups:
  - name: slotwise-server
    rules:
      - alert: SlotwiseDown
        expr: up == 0 and on (job, instance) last_over_time(slotwise_build_info[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      - alert: SlotwiseNotReady
        expr: slotwise_ready == 0 unless (slotwise_loading == 1 or slotwise_primary_sync_in_progress == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not serving clients; /health gives the cause"
      - alert: SlotwiseLongLoad
        expr: slotwise_loading == 1 or slotwise_primary_sync_in_progress == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been loading, or receiving a full sync, for 15 minutes"
      - alert: SlotwiseWritesRefused
        expr: slotwise_writes_refused == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of memory, a disk or replicas"
      - alert: SlotwiseWritesPaused
        expr: slotwise_writes_paused == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} holds its writes for CLIENT PAUSE, or for a failover that does not end"
      - alert: SlotwiseNearMaxclients
        expr: slotwise_clients / slotwise_clients_max > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has over 90% of maxclients"
      - alert: SlotwiseNearMemoryLimit
        expr: slotwise_memory_resident_bytes / (slotwise_memory_limit_bytes > 0) > 0.9
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has over 90% of the memory at which the kernel kills it"
  - name: slotwise-persistence
    rules:
      - alert: SlotwiseSaveFailed
        expr: slotwise_last_save_ok == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its snapshot"
      - alert: SlotwiseSaveOverdue
        expr: time() - slotwise_last_save_timestamp_seconds > 7200 and slotwise_changes_since_save > 0 and slotwise_aof_enabled == 0 and slotwise_save_points > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has writes that no snapshot has had for hours"
      - alert: SlotwiseAofWriteFailed
        expr: slotwise_aof_last_write_ok == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its append-only file"
      - alert: SlotwiseAofRewriteFailed
        expr: slotwise_aof_last_rewrite_ok == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot rewrite its append-only file, which keeps growing"
      - alert: SlotwiseAofSyncsDelayed
        expr: increase(slotwise_aof_delayed_syncs_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a slow disk, so a power cut could lose more than a second of writes"
      - alert: SlotwiseAofStalled
        expr: slotwise_aof_stall_seconds > 5
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} holds its replies for a write to the disk that does not end"
  - name: slotwise-replication
    rules:
      - alert: SlotwisePrimaryLinkDown
        expr: slotwise_primary_link_up == 0 unless slotwise_primary_sync_in_progress == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is a replica without its primary"
      - alert: SlotwiseReplicaLost
        expr: slotwise_replicas < max_over_time(slotwise_replicas[30m]) and slotwise_is_primary == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has fewer replicas than in the last half hour"
      - alert: SlotwiseReplicaLagging
        expr: slotwise_replica_lag_seconds > 10 or slotwise_replica_lag_bytes > 64 * 1024 * 1024
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is far ahead of its replica {{ $labels.replica }}"
      - alert: SlotwiseRepeatedFullSyncs
        expr: increase(slotwise_full_syncs_total[30m]) > 2 * (slotwise_replicas + 1)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps sending whole copies; see repl-backlog-size and the output limit of replicas"
  - name: slotwise-cluster
    rules:
      - alert: SlotwiseClusterDown
        expr: slotwise_cluster_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} finds the cluster down"
      - alert: SlotwiseClusterNodeFailed
        expr: slotwise_cluster_nodes{state="fail"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} knows of {{ $value }} failed nodes"
  - name: slotwise-sentinel
    rules:
      - alert: SlotwiseSentinelPrimaryDown
        expr: slotwise_sentinel_primary_down == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} finds {{ $labels.primary }} down, and no failover has replaced it"
      - alert: SlotwiseSentinelNoQuorum
        expr: slotwise_sentinel_sentinels_usable < slotwise_sentinel_sentinels_needed
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has too few peers to fail {{ $labels.primary }} over"
      - alert: SlotwiseSentinelNoReplica
        expr: slotwise_sentinel_replicas_usable == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no replica of {{ $labels.primary }} to promote"
      - alert: SlotwiseSentinelTilt
        expr: slotwise_sentinel_tilt == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps being paused, and starts no failover meanwhile"
