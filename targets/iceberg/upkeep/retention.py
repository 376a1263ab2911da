"""Which snapshots may expire. No I/O."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from pyiceberg.table.refs import SnapshotRef, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot

from tailrace.core.errors import Fatal

AGE_KEY = "history.expire.max-snapshot-age-ms"
COUNT_KEY = "history.expire.min-snapshots-to-keep"


class Retention(NamedTuple):
    age_ms: int
    least: int

    def at_least(self, age_ms: int | None, count: int | None) -> "Retention":
        return Retention(max(self.age_ms, age_ms or 0), max(self.least, count or 0))

    def extended_by(self, properties: Mapping[str, str]) -> "Retention":
        """A table's own settings can only make us keep more."""
        try:
            return self.at_least(*(int(properties.get(key, 0)) for key in (AGE_KEY, COUNT_KEY)))
        except ValueError:
            raise Fatal(f"the properties {AGE_KEY} and {COUNT_KEY} should be numbers") from None


def allows_removal(properties: Mapping[str, str]) -> bool:
    return properties.get("gc.enabled", "true").lower() == "true"


def expirable(
    snapshots: Mapping[int, Snapshot],
    refs: Mapping[str, SnapshotRef],
    branch: str,
    retention: Retention,
    now_ms: int,
    is_ours: Callable[[Snapshot], bool],
) -> list[Snapshot]:
    """Oldest first: those of `branch`, and ours that are on no branch, which no ref retains.

    Someone else's snapshot on no branch may be staged, so it stays.
    """
    kept = {ref.snapshot_id for ref in refs.values()}
    lines = {}
    for name, ref in refs.items():
        if ref.snapshot_ref_type == SnapshotRefType.BRANCH:
            line = list(_ancestry(snapshots, ref.snapshot_id))
            own = retention.at_least(ref.max_snapshot_age_ms, ref.min_snapshots_to_keep)
            kept.update(snapshot.snapshot_id for snapshot in line[: _retained(line, own, now_ms)])
            lines[name] = {snapshot.snapshot_id for snapshot in line}
    on_branches = set().union(*lines.values())
    strays = {
        snapshot.snapshot_id
        for snapshot in snapshots.values()
        if snapshot.snapshot_id not in on_branches
        and snapshot.timestamp_ms <= now_ms - retention.age_ms
        and is_ours(snapshot)
    }
    due = (lines.get(branch, set()) | strays) - kept
    return [snapshot for snapshot in snapshots.values() if snapshot.snapshot_id in due]


def _ancestry(snapshots: Mapping[int, Snapshot], head: int | None) -> Iterator[Snapshot]:
    for _ in snapshots:
        if head is None or head not in snapshots:
            return
        yield snapshots[head]
        head = snapshots[head].parent_snapshot_id


def _retained(line: list[Snapshot], retention: Retention, now_ms: int) -> int:
    """A snapshot ages from when the next one took its place, as until then it was read."""
    young = (
        count
        for count, (child, _) in enumerate(pairwise(line), 2)
        if child.timestamp_ms > now_ms - retention.age_ms
    )
    return max(retention.least, max(young, default=0))
