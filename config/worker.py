"""A worker's settings, under Kafka Connect's keys."""

from tailrace.config.connector import INTERNAL_PREFIX, OffsetReset
from tailrace.config.keys import Addresses, Settings, key


class WorkerSettings(Settings):
    bootstrap: Addresses = key("bootstrap.servers", ("127.0.0.1:9092",), "The worker's Kafka.")
    group: str = key("tailrace.group", "tailrace", "The name of this cluster of workers.")
    memory_bytes: int = key("tailrace.memory", 192 << 20, "The budget for records in memory.")
    flush_interval_ms: int = key(
        "offset.flush.interval.ms", 60_000, "How often object sinks publish their files.", ge=1
    )
    session_timeout_ms: int = key(
        "session.timeout.ms", 10_000, "How long a silent worker keeps its tasks.", ge=1000
    )
    heartbeat_interval_ms: int = key(
        "heartbeat.interval.ms", 3000, "How often a worker says that it is alive.", ge=50
    )
    offset_reset: OffsetReset = key(
        "consumer.auto.offset.reset", "earliest", "Where a sink starts with no position."
    )
    metadata_max_age_ms: int = key(
        "consumer.metadata.max.age.ms",
        10_000,
        "How often sinks look for new topics and partitions.",
        ge=100,
    )

    @property
    def task_session_timeout_ms(self) -> int:
        """How long a silent task keeps its partitions."""
        return self.session_timeout_ms

    @property
    def task_heartbeat_interval_ms(self) -> int:
        return min(self.heartbeat_interval_ms, self.task_session_timeout_ms // 3)

    def converter_keys(self, column: str) -> dict[str, str]:
        """The flat `<column>.converter` key with its sub-keys, or nothing if it is not set."""
        return {}

    def internal_topic(self, role: str) -> str:
        return f"{INTERNAL_PREFIX}{self.group}-{role}"
