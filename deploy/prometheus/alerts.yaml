groups:
  - name: quern
    rules:
      - alert: QuernHasNoLeader
        expr: max(quern_cluster_up) == 0 or absent(quern_cluster_up)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No dfs-master leads, so no file can be read or written. Run dfs status." }
      - alert: QuernChunksMissing
        expr: max(quern_cluster_chunks_missing) > 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $value }} chunks have no live copy. dfs fsck names their files." }
      - alert: QuernRepairIsBehind
        expr: max(quern_cluster_chunks_under_replicated) > 0
        for: 2h
        labels: { severity: ticket }
        annotations: { summary: "{{ $value }} chunks have been short of copies for two hours." }
      - alert: QuernServerDown
        expr: max by (role) (quern_cluster_servers_down) > 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "{{ $value }} {{ $labels.role }} servers are down. dfs status names them." }
      - alert: QuernDiskFailed
        expr: max(quern_cluster_failed_disks) > 0
        labels: { severity: ticket }
        annotations: { summary: "{{ $value }} disks have failed. dfs status names them." }
      - alert: QuernNearlyFull
        expr: max(quern_cluster_used_bytes / (quern_cluster_used_bytes + quern_cluster_available_bytes)) > 0.85
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: "The cluster is {{ $value | humanizePercentage }} full." }
