"""The keys of the Iceberg sink's upkeep."""

from typing import Self

from pydantic import model_validator

from tailrace.config.keys import Settings, key
from tailrace.core.errors import InvalidConfig

RETENTION_KEY = "tailrace.iceberg.retention.ms"


class UpkeepSettings(Settings):
    compaction: bool = key(
        "tailrace.iceberg.compaction.enabled", True, "Join the sink's small files and deletes."
    )
    upkeep_interval_ms: int = key(
        "tailrace.iceberg.upkeep.interval.ms",
        60_000,
        "How often the tables that have changed are looked over.",
        ge=1,
    )
    retention_ms: int | None = key(
        RETENTION_KEY,
        None,
        "How far back time travel must reach. Older snapshots expire, and files that nothing "
        "needs are removed. Default: all are kept.",
        ge=0,
    )
    min_snapshots: int = key(
        "tailrace.iceberg.retention.min.snapshots",
        1,
        "How many of each branch's last snapshots are kept at any age.",
        ge=1,
    )
    grace_ms: int = key(
        "tailrace.iceberg.retention.grace.ms",
        6 * 3_600_000,
        "How long an expired snapshot's files stay, for queries that are still reading them.",
        ge=0,
    )

    @model_validator(mode="after")
    def _has_retention(self) -> Self:
        stray = self.model_fields_set & {"min_snapshots", "grace_ms"}
        if stray and self.retention_ms is None:
            name = type(self).model_fields[min(stray)].alias
            raise InvalidConfig({RETENTION_KEY: f"is required by {name}: nothing expires without"})
        return self
