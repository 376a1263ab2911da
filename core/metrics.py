"""Every Prometheus metric that a worker exports."""

from prometheus_client import Counter, Gauge

RECORDS_READ = Counter(
    "tailrace_records_read", "Records handed to a job, replays included.", ["connector"]
)
BYTES_READ = Counter("tailrace_bytes_read", "Bytes fetched from the source.", ["connector"])
RECORDS_COMMITTED = Counter(
    "tailrace_records_committed", "Records that a committed position has passed.", ["connector"]
)
RECORDS_SKIPPED = Counter(
    "tailrace_records_skipped", "Bad records that were tolerated.", ["connector", "stage"]
)
ROWS_SET_ASIDE = Counter(
    "tailrace_rows_set_aside",
    "Rows that a transfer has put in a table of unparsed or rejected rows.",
    ["connector", "table"],
)
LAST_COMMIT = Gauge(
    "tailrace_last_commit_timestamp_seconds", "When a position last moved.", ["connector"]
)
LAG = Gauge(
    "tailrace_lag_records",
    "Offsets between the committed position and the readable end of a partition.",
    ["connector", "topic", "partition"],
)
UNCOPIED = Gauge(
    "tailrace_uncopied_records",
    "Committed source records that a mirror has not copied, held partitions included.",
    ["connector", "topic", "partition"],
)
LAG_SECONDS = Gauge(
    "tailrace_lag_seconds",
    "The age of the oldest record that a mirror has not copied.",
    ["connector", "topic", "partition"],
)
RETENTION_LEFT = Gauge(
    "tailrace_retention_left_seconds",
    "How long the source will keep what a mirror has not copied, were copying to stop.",
    ["connector", "topic", "partition"],
)
FAULTS = Counter(
    "tailrace_faults", "Faults of tasks: transient, fenced or fatal.", ["connector", "kind"]
)
MEMORY_USED = Gauge("tailrace_memory_used_bytes", "Bytes held against the memory budget.")
