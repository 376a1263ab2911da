"""A table's metadata, updated at a cost that hardly depends on the length of its history.

The JSON is kept as it was read, so that what pyiceberg does not know survives. pyiceberg sees
only the snapshots that refs name, and only what its updates replace is written anew.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import orjson
from pydantic import BaseModel
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.table.snapshots import MetadataLogEntry, Snapshot
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    RemoveSnapshotsUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
    _apply_table_update,
    _TableMetadataUpdateContext,
)

Json = dict[str, Any]

PREVIOUS_VERSIONS_MAX = "write.metadata.previous-versions-max"
#: Roughly, the memory of one parsed column, and of a snapshot's entries besides its text.
COLUMN_BYTES, SNAPSHOT_BYTES = 1500, 400


@dataclass(frozen=True)
class Document:
    metadata: TableMetadata
    #: All the members but `snapshots`.
    members: Json
    #: Each snapshot's JSON, by id.
    snapshots: dict[int, bytes]

    @classmethod
    def parse(cls, text: bytes) -> Self:
        members = orjson.loads(text)
        metadata = heads_only(members)
        snapshots = members.pop("snapshots", None) or ()
        return cls(metadata, members, {each["snapshot-id"]: _compact(each) for each in snapshots})

    def text(self) -> bytes:
        """The history is copied only once."""
        parts = list(self.snapshots.values()) or [b""]
        parts[0] = orjson.dumps(self.members)[:-1] + b',"snapshots":[' + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts)

    def weight(self) -> int:
        """About how many bytes of memory this takes."""
        metadata = self.metadata
        entries = len(metadata.schemas) * metadata.last_column_id + len(metadata.metadata_log)
        history = sum(map(len, self.snapshots.values())) + len(self.snapshots) * SNAPSHOT_BYTES
        return history + (entries + 10) * COLUMN_BYTES

    def snapshot(self, snapshot_id: int | None) -> Snapshot | None:
        text = None if snapshot_id is None else self.snapshots.get(snapshot_id)
        return Snapshot.model_validate_json(text) if text else None

    def history(self) -> list[Snapshot]:
        return [Snapshot.model_validate_json(text) for text in self.snapshots.values()]

    def earlier_files(self) -> set[str]:
        return {entry.metadata_file for entry in self.metadata.metadata_log}

    def updated(self, updates: Sequence[TableUpdate], location: str) -> "Document":
        """The version after this one, which is stored at `location`."""
        base = new = self.metadata
        context = _TableMetadataUpdateContext()
        snapshots = dict(self.snapshots)
        removed: set[int] = set()
        for update in updates:
            if isinstance(update, RemoveSnapshotsUpdate):
                removed.update(update.snapshot_ids)
                new = _without(new, removed)
                continue
            if isinstance(update, AddSnapshotUpdate):
                unused = {"sequence_number"} if new.format_version == 1 else None
                text = update.snapshot.model_dump_json(exclude=unused)
                snapshots[update.snapshot.snapshot_id] = text.encode()
            elif isinstance(update, SetSnapshotRefUpdate) and (
                not new.snapshot_by_id(update.snapshot_id)
                and (older := self.snapshot(update.snapshot_id))
            ):
                new = new.model_copy(update={"snapshots": [*new.snapshots, older]})
            new = _apply_table_update(update, new, context)
        if new.current_schema_id != base.current_schema_id:
            new.spec().check_compatible(new.schema())
            new.sort_order().check_compatible(new.schema())

        log = [*self.members.get("snapshot-log", ()), *map(_dump, new.snapshot_log)]
        if removed:
            snapshots = {key: text for key, text in snapshots.items() if key not in removed}
            # With a gap in the log, a query for a time in it would get the wrong snapshot.
            gaps = [at for at, entry in enumerate(log) if entry["snapshot-id"] not in snapshots]
            log = log[max(gaps, default=-1) + 1 :]
        new = self._finished(new, location)
        members = self.members | self._changes(new) | {"snapshot-log": log}
        return Document(new, members, snapshots)

    def _finished(self, new: TableMetadata, location: str) -> TableMetadata:
        base = self.metadata
        most = new.properties.get(PREVIOUS_VERSIONS_MAX, "").strip()
        kept = max(int(most), 1) if most.isdecimal() else 100
        entry = MetadataLogEntry(metadata_file=location, timestamp_ms=base.last_updated_ms)
        heads = {ref.snapshot_id for ref in new.refs.values()}
        has_time = new.last_updated_ms != base.last_updated_ms
        return new.model_copy(
            update={
                "metadata_log": [*base.metadata_log, entry][-kept:],
                "last_updated_ms": new.last_updated_ms if has_time else next_time_ms(base),
                "snapshots": [each for each in new.snapshots if each.snapshot_id in heads],
                "snapshot_log": [],
            }
        )

    def _changes(self, new: TableMetadata) -> Json:
        """The members that differ in `new`. Their unchanged elements keep their JSON."""
        changes: Json = {}
        for name, field in type(new).model_fields.items():
            member, before = field.alias or name, getattr(self.metadata, name, None)
            after, stored = getattr(new, name), self.members.get(member)
            if name in ("snapshots", "snapshot_log") or (after is before and stored is not None):
                continue
            if isinstance(after, list):
                known = dict(zip(map(id, before or ()), stored or (), strict=False))
                changes[member] = [known.get(id(each)) or _dump(each) for each in after]
            elif name == "refs":
                known = {id(self.metadata.refs[ref]): each for ref, each in (stored or {}).items()}
                changes[member] = {
                    ref: known.get(id(each)) or _dump(each) for ref, each in after.items()
                }
            else:
                changes[member] = _dump(after)
        if new.current_snapshot_id is None:
            changes["current-snapshot-id"] = -1  # Older Java readers need a number.
        if new.format_version == 1 and "schemas" in changes:
            changes["schema"] = _dump(new.schema())
        if new.format_version == 1 and "default-spec-id" in changes:
            changes["partition-spec"] = _dump(new.spec())["fields"]
        return changes


def next_time_ms(metadata: TableMetadata) -> int:
    """Now, unless another writer's clock is ahead: Java refuses times that run backwards."""
    return max(time.time_ns() // 1_000_000, metadata.last_updated_ms + 1)


def heads_only(members: Json) -> TableMetadata:
    """The metadata, with only the snapshots that refs name."""
    heads = {ref["snapshot-id"] for ref in (members.get("refs") or {}).values()}
    heads.add(members.get("current-snapshot-id"))
    shown = members | {
        "snapshots": [
            each for each in members.get("snapshots") or () if each["snapshot-id"] in heads
        ],
        "snapshot-log": [],
        # pyiceberg refuses a kind of blob that it does not know.
        "statistics": [file | {"blob-metadata": []} for file in members.get("statistics") or ()],
    }
    return TableMetadataUtil.parse_raw(orjson.dumps(shown).decode())


def _without(metadata: TableMetadata, removed: Collection[int]) -> TableMetadata:
    """Unlike pyiceberg's removal, this leaves each child its parent's id, as Java does."""
    current = metadata.current_snapshot_id
    return metadata.model_copy(
        update={
            "current_snapshot_id": None if current in removed else current,
            "refs": {
                name: ref for name, ref in metadata.refs.items() if ref.snapshot_id not in removed
            },
            **{
                name: [file for file in getattr(metadata, name) if file.snapshot_id not in removed]
                for name in ("statistics", "partition_statistics")
            },
        }
    )


def _dump(value: Any) -> Any:
    return orjson.loads(value.model_dump_json()) if isinstance(value, BaseModel) else value


def _compact(value: Any) -> bytes:
    """orjson's own result keeps its whole buffer."""
    return bytes(memoryview(orjson.dumps(value)))
