"""Every Prometheus metric that a worker exports."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from prometheus_client import Counter, Gauge
from prometheus_client.samples import Sample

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
    "Committed source records that a connector has not copied, held partitions included.",
    ["connector", "topic", "partition"],
)
LAG_SECONDS = Gauge(
    "tailrace_lag_seconds",
    "The age of the oldest record that a connector has not copied.",
    ["connector", "topic", "partition"],
)
RETENTION_LEFT = Gauge(
    "tailrace_retention_left_seconds",
    "How long the source will keep what a connector has not copied, were copying to stop.",
    ["connector", "topic", "partition"],
)
FAULTS = Counter(
    "tailrace_faults", "Faults of tasks: transient, fenced or fatal.", ["connector", "kind"]
)
MEMORY_USED = Gauge("tailrace_memory_used_bytes", "Bytes held against the memory budget.")

_OF_CONNECTORS = (
    *(RECORDS_READ, BYTES_READ, RECORDS_COMMITTED, RECORDS_SKIPPED, ROWS_SET_ASIDE, FAULTS),
    *(LAST_COMMIT, LAG, UNCOPIED, LAG_SECONDS, RETENTION_LEFT),
)


def _samples(metric: Counter | Gauge) -> Iterator[Sample]:
    for family in metric.collect():
        yield from (sample for sample in family.samples if not sample.name.endswith("_created"))


def memory_used() -> int:
    return int(next(_samples(MEMORY_USED)).value)


def by_connector(*summed: Counter | Gauge) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for metric in summed:
        for sample in _samples(metric):
            sums[sample.labels["connector"]] += sample.value
    return dict(sums)


def keep_only(exists: Callable[[str], bool]) -> None:
    """Free the series of the connectors that do not exist."""
    for metric in _OF_CONNECTORS:
        for sample in _samples(metric):
            if not exists(sample.labels["connector"]):
                metric.remove(*sample.labels.values())
