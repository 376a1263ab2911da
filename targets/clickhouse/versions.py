"""Updates and deletes as new rows of a ReplacingMergeTree."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.core.changes import Changes
from tailrace.core.errors import Rejected
from tailrace.core.positions import TopicPartition
from tailrace.targets.clickhouse.lookup import Columns, Found, differing
from tailrace.targets.clickhouse.tables import DELETED, POSITION, SOURCE, Stored
from tailrace.targets.sql.texts import flags


def source_hash(group: str, partition: TopicPartition, topic_id: str) -> int:
    """Positions compare only within one log, as one group has read it."""
    text = f"{group}\0{partition.topic}\0{partition.partition}\0{topic_id}"
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def needed(table: Stored, changes: Changes) -> list[str]:
    """The stored columns that `versioned` reads."""
    assert table.versioning
    return list(
        dict.fromkeys([*table.versioning, SOURCE, POSITION, *changes.kept, *table.extra_key])
    )


def versioned(
    table: Stored, changes: Changes, columns: Columns, sources: NDArray[np.uint64], found: Found
) -> Columns:
    """The rows to insert.

    A version is the change's position in its log. It is raised above the stored one if that is
    from another partition or another writer. A change that its log has overtaken is left out.
    """
    assert table.versioning
    version_column, deleted_column = table.versioning
    old_version, old_deleted, old_source, old_position = (
        found.columns[name].fill_null(0).to_numpy()
        for name in (version_column, deleted_column, SOURCE, POSITION)
    )
    due = ~(found.exists & (old_source == sources) & (old_position > changes.versions))
    live = found.exists & (old_deleted == 0)
    deletes = np.zeros(len(changes), bool) if changes.deletes is None else changes.deletes
    columns = dict(columns)
    for name, kept in changes.kept.items():
        columns[name] = pc.if_else(kept & live, found.columns[name], columns[name])
        lacking = np.flatnonzero(kept & due & ~deletes & flags(columns[name].is_null()))
        if len(lacking) and not table.holders[name].nullable:
            raise Rejected(lacking.tolist(), f"column {name}: there is no stored value to keep")
    for name in table.extra_key:
        stored = found.columns[name]
        columns[name] = pc.if_else(deletes, stored, columns.get(name, stored))

    def rows(values: Mapping[str, pa.Array], version: NDArray[np.uint64], gone: object) -> pa.Table:
        deleted = np.where(np.asarray(gone), np.uint64(1) if ours else version, np.uint64(0))
        system = {version_column: version, deleted_column: deleted}
        return pa.table({**values, **system, SOURCE: sources, POSITION: changes.versions})

    ours = deleted_column == DELETED
    # The table takes a row with another value in its key for another row: the old one must go.
    moved = due & live & differing(columns, found, table.extra_key)
    version = np.maximum(changes.versions.astype(np.uint64), old_version + moved) + np.uint64(1)
    inserted = rows(columns, version, deletes)
    if not due.all():
        inserted = inserted.filter(due)
    if moved.any():
        former = columns | {name: found.columns[name] for name in table.extra_key}
        tombstones = rows(former, version - np.uint64(1), True).filter(moved)
        inserted = pa.concat_tables([tombstones, inserted])
    return {name: inserted[name].combine_chunks() for name in inserted.column_names}
