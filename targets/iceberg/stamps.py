"""The offsets that a table stores, and whether its branch still has the rows below them.

Each commit puts one stamp in a table property and in its snapshot's summary. The property outlives
the expiry of snapshots, and a rollback leaves it alone, so the two then disagree.
"""

import logging
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import quote

import orjson
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from tailrace.core.errors import Fatal, require_format
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting, name_of
from tailrace.targets.iceberg.commit_settings import ways_out
from tailrace.targets.iceberg.metadata import next_time_ms
from tailrace.targets.iceberg.protocol import Offsets
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, head_of

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
OFFSETS_PREFIX = "tailrace.offsets."
#: In the summary of a snapshot that was cherry-picked.
SOURCE = "source-snapshot-id"
MAX_SHOWN_OFFSETS = 8


class Stamp(NamedTuple):
    offsets: Offsets
    #: Of its snapshot. 0 is not known, and format version 1 has no sequence numbers.
    sequence_number: int = 0
    time_ms: int = 0
    snapshot_id: int = 0

    def encode(self, earlier: str | None = None) -> str:
        """With the fields that a newer release has added to the earlier one."""
        kept = orjson.loads(earlier) if earlier else {}
        return orjson.dumps(kept | {"version": FORMAT_VERSION, **self._asdict()}).decode()

    def covers(self, other: "Stamp") -> bool:
        return all(self.offsets.get(source, 0) >= at for source, at in other.offsets.items())

    def is_after(self, snapshot: Snapshot) -> bool:
        if self.sequence_number:
            return (snapshot.sequence_number or 0) < self.sequence_number
        return snapshot.timestamp_ms < self.time_ms


def offsets_key(group: str, branch: str) -> str:
    return f"{OFFSETS_PREFIX}{quote(group, safe='')}/{branch}"


def stamped(change: Change, table: Table, group: str, branch: str, offsets: Offsets) -> Change:
    """A change that, as the table's next snapshot, also stores these offsets."""
    metadata, snapshot_id = table.metadata, table.metadata.new_snapshot_id()
    stamp = Stamp(offsets, metadata.next_sequence_number(), next_time_ms(metadata), snapshot_id)
    key = offsets_key(group, branch)
    text = stamp.encode(table.properties.get(key))
    return change._replace(stamp={key: text}, snapshot_id=snapshot_id)


def stored_stamp(catalog: Catalog, settings: IcebergSettings, table: Table, branch: str) -> Stamp:
    """What a branch has. It blocks, and raises `Fatal` at a loss that nobody has accepted."""
    name, line = name_of(table), _Line(catalog, table, offsets_key(settings.group, branch))
    with attempting(f"read the snapshots of table {name}"):
        stamp, kept = line.stamps(head_of(table, branch))
    if kept.covers(stamp):
        return kept
    if settings.accepted_ms and stamp.time_ms < settings.accepted_ms:
        log.warning("Table %s was rolled back, and the sink goes on as that was accepted", name)
        return kept
    lost = [
        f"{source} from {kept.offsets.get(source, 0)} to {end - 1}"
        for source, end in sorted(stamp.offsets.items())
        if kept.offsets.get(source, 0) < end
    ]
    shown = ", ".join(lost[:MAX_SHOWN_OFFSETS]) + ", ..." * (len(lost) > MAX_SHOWN_OFFSETS)
    doubt = "" if kept.offsets else ", but for any that came with snapshots that have expired"
    raise Fatal(
        f"branch {branch} of table {name} was rolled back or replaced. It lacks the rows of these "
        f"offsets, by topic id and partition{doubt}: {shown}. "
        + ways_out(max(next_time_ms(table.metadata), stamp.time_ms + 1))
    )


def last_stamp(catalog: Catalog, table: Table, key: str, branch: str) -> Stamp:
    """The last that was committed, whether or not the branch still has its rows."""
    return _Line(catalog, table, key).stamps(head_of(table, branch))[0]


def lacks_commits(catalog: Catalog, table: Table, key: str, branch: str) -> bool:
    """Whether a branch has lost rows, even if that was accepted."""
    stamp, kept = _Line(catalog, table, key).stamps(head_of(table, branch))
    return not kept.covers(stamp)


class _Line:
    """One connector's commits to one branch."""

    def __init__(self, catalog: Catalog, table: Table, key: str) -> None:
        self._catalog = catalog
        self._table = table
        self._key = key

    def stamps(self, head: Snapshot | None) -> tuple[Stamp, Stamp]:
        """The last that was committed, and the last whose rows `head` has."""
        text = self._table.properties.get(self._key) or next(
            filter(None, map(self._text, reversed(self._catalog.history(self._table)))), None
        )
        stamp = self._decode(text)
        if not text:
            return stamp, stamp
        since, base = [], None
        for snapshot in self._catalog.ancestry(self._table, head):
            if base := self._text(snapshot):
                break
            since.append(snapshot)
        kept = self._decode(base)
        if kept.covers(stamp):
            return stamp, kept

        history = self._catalog.history(self._table)
        last = next((each for each in history if self._text(each) == text), None)
        if last and not stamp.time_ms:
            stamp = Stamp(stamp.offsets, last.sequence_number or 0, last.timestamp_ms)
        ours = list(self._catalog.ancestry(self._table, last))
        if not base and since and _may_follow(since[-1], stamp, ours):
            return stamp, stamp
        ours = [each for each in ours if self._text(each)]
        undone = list(takewhile(lambda each: self._text(each) != base, ours))
        picked = {summary_of(each).get(SOURCE) for each in since}
        for snapshot in reversed(undone):
            if str(snapshot.snapshot_id) not in picked:
                break
            kept = self._decode(self._text(snapshot))
        return stamp, kept

    def _text(self, snapshot: Snapshot) -> str | None:
        summary = summary_of(snapshot)
        return None if SOURCE in summary else summary.get(self._key)

    def _decode(self, text: str | None) -> Stamp:
        if not text:
            return Stamp({})
        what = f"property {self._key} of table {name_of(self._table)}"
        try:
            stored = orjson.loads(text)
            require_format(what, stored["version"], FORMAT_VERSION)
            offsets = {source: int(offset) for source, offset in stored["offsets"].items()}
            return Stamp(offsets, *(int(stored.get(name, 0)) for name in Stamp._fields[1:]))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Fatal(f"{what} is damaged: restore it from a snapshot's summary") from None


def _may_follow(oldest: Snapshot, stamp: Stamp, ours: list[Snapshot]) -> bool:
    """Whether expiry alone may part a branch's oldest snapshot from the one with `stamp`.

    `ours` is that snapshot and its ancestors, if it is still there.
    """
    if stamp.is_after(oldest):
        return False
    if oldest.parent_snapshot_id is not None:
        # No snapshot can lie between two with consecutive numbers.
        is_next = stamp.sequence_number and oldest.sequence_number == stamp.sequence_number + 1
        if is_next and stamp.snapshot_id and SOURCE not in summary_of(oldest):
            return oldest.parent_snapshot_id == stamp.snapshot_id
        return all(oldest.parent_snapshot_id != each.parent_snapshot_id for each in ours)
    # pyiceberg's expiry erases parents too, but only a true first snapshot inherits no files.
    summary = summary_of(oldest)
    is_first = "deleted-data-files" not in summary and (
        summary.get("total-data-files") == summary.get("added-data-files", "0")
    )
    return not (ours and is_first)


def summary_of(snapshot: Snapshot) -> Mapping[str, str]:
    return snapshot.summary.additional_properties if snapshot.summary else {}
