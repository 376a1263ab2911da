# Prometheus alert rules for one Tailrace cluster, scraped as the job "tailrace".
# The thresholds are a start. docs/monitoring.md says what each alert means.
groups:
  - name: tailrace-connectors
    rules:
      - alert: TailraceTaskFailed
        expr: max by (connector, task) (tailrace_task_state{state="FAILED"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Task {{ $labels.task }} of {{ $labels.connector }} has failed
          description: "`tailrace status` names the cause."

      - alert: TailraceTaskRetrying
        expr: max by (connector, task) (tailrace_task_retrying) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Task {{ $labels.task }} of {{ $labels.connector }} has had a fault for 10 minutes
          description: "`tailrace status` names the cause, and `tailrace logs` has the details."

      - alert: TailracePartitionsHeld
        expr: sum by (connector) (tailrace_held_partitions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.connector }} holds back {{ $value }} partitions"
          description: "`tailrace holds` says what would release each."

      - alert: TailraceLagHigh
        expr: max by (connector) (tailrace_lag_seconds) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.connector }} is {{ $value | humanizeDuration }} behind"
          description: "`tailrace lag` shows the partitions."

      # Under six hours, and under half of the retention: a short one alone is no danger.
      - alert: TailraceRetentionRunningOut
        expr: >-
          min by (connector) (
            tailrace_retention_left_seconds < 6 * 3600
            and tailrace_retention_left_seconds <= tailrace_lag_seconds
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The source may delete what {{ $labels.connector }} has not copied
            in {{ $value | humanizeDuration }}
          description: Raise the topic's retention first. `tailrace lag` names the limit.

      # Longer than the longest commit interval or file rotation. Paused connectors are left out.
      - alert: TailraceNoCommits
        expr: >-
          sum by (connector) (tailrace_uncopied_records) > 0
          and on (connector) tailrace_task_state{state="RUNNING"}
          unless on (connector) time() - tailrace_last_commit_timestamp_seconds < 900
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.connector }} has records to copy, and commits nothing"
          description: "See `tailrace status` and `tailrace logs`."

      # `increase` alone would miss the first bad records, with which the series begins.
      - alert: TailraceDeadLetters
        expr: >-
          sum by (connector) (
            increase(tailrace_records_skipped_total[15m]) > 0
            or (tailrace_records_skipped_total unless tailrace_records_skipped_total offset 15m)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.connector }} has skipped bad records"
          description: "`tailrace dead-letters` lists them, if the connector has a topic for them."

  - name: tailrace-workers
    rules:
      - alert: TailraceMemoryBudgetFull
        expr: avg_over_time(tailrace_memory_used_bytes[10m]) / tailrace_memory_limit_bytes > 0.95
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The memory budget of {{ $labels.instance }} is full, so its tasks fetch slowly
          description: Look for a slow target in `tailrace top`, or raise TAILRACE_MEMORY.

      - alert: TailraceWorkerDown
        expr: up{job="tailrace"} == 0 or absent(up{job="tailrace"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} does not answer
          description: "`tailrace workers` lists those that are left."

      - alert: TailraceKafkaAway
        expr: tailrace_kafka_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} cannot reach its Kafka
          description: Its /health says why.
