groups:
  - name: holdfast
    rules:
      - alert: HoldfastVolumeLost
        expr: holdfast_volume_lost > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The volume of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is lost ({{ $labels.reason }})
          description: Run kubectl holdfast why {{ $labels.persistentvolumeclaim }} -n {{ $labels.namespace }}
      - alert: HoldfastPoolUnavailable
        expr: holdfast_pool_unavailable > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} at {{ $labels.path }} on {{ $labels.node }} is {{ $labels.state }}
          description: Run kubectl holdfast doctor
      - alert: HoldfastPoolUnresponsive
        expr: holdfast_pool_unresponsive > 0 unless on (node, id) holdfast_pool_emptied > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk of pool {{ $labels.pool }} at {{ $labels.path }} on {{ $labels.node }} does not answer
          description: Check the disk and the node's kernel log
      - alert: HoldfastDiskFailing
        expr: holdfast_disk_failing > 0 unless on (node, id) holdfast_pool_emptied > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Disk {{ $labels.device }} of pool {{ $labels.pool }} on {{ $labels.node }} is failing
          description: Run kubectl holdfast doctor
      - alert: HoldfastDiskWorn
        expr: holdfast_disk_wear_ratio >= 0.9 unless on (node, id) holdfast_pool_emptied > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Disk {{ $labels.device }} of pool {{ $labels.pool }} on {{ $labels.node }} is near the end of its rated life
          description: Run kubectl holdfast doctor
      - alert: HoldfastDiskSlow
        expr: rate(holdfast_disk_request_seconds_total[5m]) / (rate(holdfast_disk_requests_total[5m]) > 0.05) >= 1 unless on (node, id) holdfast_pool_emptied > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Disk {{ $labels.device }} of pool {{ $labels.pool }} on {{ $labels.node }} takes a second or more for each {{ $labels.operation }}
          description: See whether it is overloaded or failing
      - alert: HoldfastRecoveryPaused
        expr: holdfast_recovery_paused > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Recovery of {{ $labels.workload }} in {{ $labels.namespace }} is paused ({{ $labels.reason }})
          description: Bring the nodes back, or decide with kubectl holdfast recover
      - alert: HoldfastStandbyMissing
        expr: holdfast_standby_missing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} asks for a standby and has no whole one
          description: Run kubectl describe pvc {{ $labels.persistentvolumeclaim }} -n {{ $labels.namespace }}
      - alert: HoldfastStandbyLate
        expr: holdfast_standby_age_seconds > 2 * holdfast_standby_interval_seconds + 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The standby of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on {{ $labels.node }} is late
          description: Run kubectl describe pvc {{ $labels.persistentvolumeclaim }} -n {{ $labels.namespace }}
      - alert: HoldfastBackupLate
        expr: holdfast_backup_late > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scheduled backup of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is over an hour late
          description: Run kubectl get volumebackups -o wide -n {{ $labels.namespace }}
      - alert: HoldfastBackupFailed
        expr: holdfast_backup_failed > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest backup of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} failed
          description: Run kubectl get volumebackups -o wide -n {{ $labels.namespace }}
      - alert: HoldfastBackupDamaged
        expr: holdfast_backup_damaged > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A backup of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} cannot be restored
          description: Run kubectl holdfast backup list {{ $labels.persistentvolumeclaim }} -n {{ $labels.namespace }}
      - alert: HoldfastBackupTargetNotReady
        expr: holdfast_backup_target_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Backup target {{ $labels.target }} cannot be used
          description: Run kubectl holdfast doctor
      - alert: HoldfastNoLeader
        expr: absent(holdfast_controller_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Holdfast controller is leading, so no volume is made, erased or recovered
          description: Check the controller's pods and logs
