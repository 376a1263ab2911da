"""Joining batches of changes, and reducing them to the last change of each key."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes, Originals, Table
from tailrace.core.columns import Rows
from tailrace.core.kernels import Flags, Int64s


def is_same(one: Table | None, other: Table | None) -> bool:
    if one is None or other is None:
        return one is other
    return one == other and one.schema.equals(other.schema, check_metadata=True)


def joined(batches: Iterable[Changes]) -> list[Changes]:
    """One batch for each run of a table's changes under one schema. Runs keep their order."""
    tables: dict[tuple[str, str], list[list[Changes]]] = {}
    for changes in batches:
        runs = tables.setdefault((changes.table.namespace, changes.table.name), [])
        if run := _run_for(changes, runs):
            run.append(changes)
        else:
            runs.append([changes])
    return [_concatenated(run) for runs in tables.values() for run in runs]


def _run_for(changes: Changes, runs: list[list[Changes]]) -> list[Changes] | None:
    # Rows that only append have no order to keep.
    for run in runs if changes.table.appends else runs[-1:]:
        if is_same(run[0].table, changes.table) and is_same(run[0].fallback, changes.fallback):
            return run
    return None


def _concatenated(run: Sequence[Changes]) -> Changes:
    if len(run) == 1:
        return run[0]

    def flags(parts: list[Flags | None]) -> Flags:
        pairs = zip(parts, run, strict=True)
        return np.concatenate([np.zeros(len(c), np.bool_) if f is None else f for f, c in pairs])

    def any_flags(parts: list[Flags | None]) -> Flags | None:
        return None if all(part is None for part in parts) else flags(parts)

    kept = {name for changes in run for name in changes.kept}
    return replace(
        run[0],
        rows=pa.concat_batches([changes.rows for changes in run]),
        sources=pa.concat_batches([changes.sources for changes in run]),
        versions=np.concatenate([changes.versions for changes in run]),
        deletes=any_flags([changes.deletes for changes in run]),
        updates=any_flags([changes.updates for changes in run]),
        kept={name: flags([changes.kept.get(name) for changes in run]) for name in kept},
        originals=run[0].originals and Originals.joined(changes.originals for changes in run),
    )


def halved(batches: Sequence[Changes]) -> tuple[list[Changes], int, list[Changes]] | None:
    """The changes below a middle version, that version, and the rest. None if there is only one."""
    versions = np.unique(np.concatenate([changes.versions for changes in batches]))
    if len(versions) < 2:
        return None
    cut = int(versions[len(versions) // 2])
    earlier = (changes.take(np.flatnonzero(changes.versions < cut)) for changes in batches)
    later = (changes.take(np.flatnonzero(changes.versions >= cut)) for changes in batches)
    return [*filter(len, earlier)], cut, [*filter(len, later)]


def last_changes(changes: Changes) -> tuple[Changes, Rows, Flags]:
    """The last change of each key, the rows that those are, and which took on earlier values."""
    count = len(changes)
    every = np.arange(count)
    keys = None if changes.table.appends else _key_numbers(changes)
    if keys is None:
        return changes, every, np.zeros(count, np.bool_)
    rows = np.flatnonzero(_latest(keys, every)[keys] == every)
    last, merged = changes.take(rows), np.zeros(len(rows), np.bool_)
    deletes = np.zeros(count, np.bool_) if changes.deletes is None else changes.deletes
    batch, kept = last.rows, {}
    for name, keeps in changes.kept.items():
        donors = _latest(keys, np.flatnonzero(~keeps | deletes))[keys[rows]]
        # After a delete there is no stored value to keep.
        values = changes.rows[name].take(pa.array(donors, mask=(donors < 0) | deletes[donors]))
        if name not in changes.table.key:
            place = batch.schema.get_field_index(name)
            batch = batch.set_column(place, batch.schema.field(place), values)
        merged |= (donors >= 0) & (donors != rows)
        if (donors < 0).any():
            kept[name] = donors < 0
    return replace(last, rows=batch, kept=kept), rows, merged


def _latest(keys: Int64s, rows: Rows) -> Int64s:
    """By key, the last of these rows that has it, or -1."""
    latest = np.full(len(keys), -1)
    np.maximum.at(latest, keys[rows], rows)
    return latest


def _key_numbers(changes: Changes) -> Int64s | None:
    """A number for each row's key, below the count of rows. None if no key comes twice."""
    keys = None
    for name in changes.table.key:
        numbers, distinct = _numbered(changes.rows[name])
        if keys is not None:
            numbers, distinct = _numbered(pa.array(keys * distinct + numbers))
        if distinct == len(changes):
            return None
        keys = numbers
    return keys


def _numbered(column: pa.Array) -> tuple[Int64s, int]:
    column = getattr(column, "storage", column)
    if pa.types.is_nested(column.type):
        column = pa.array(map(repr, column.to_pylist()), pa.string())
    elif pa.types.is_floating(column.type):
        column = pc.add(column, 0.0)  # Databases take -0.0 for 0.0.
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)
