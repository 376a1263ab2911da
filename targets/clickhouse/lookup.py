"""Finding what a table holds for some keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Flags
from tailrace.targets.clickhouse.server import GIVEN, Server, literal, quoted
from tailrace.targets.clickhouse.tables import Stored
from tailrace.targets.clickhouse.types import wire_type

Columns = dict[str, pa.Array]


@dataclass(frozen=True, slots=True)
class Found:
    """With one item for each key that was asked for. It is null where there is no row."""

    exists: Flags
    columns: Columns


async def look_up(
    server: Server, table: Stored, keys: Mapping[str, pa.Array], columns: Sequence[str]
) -> Found:
    """The row of each key that has the highest version, even if it is deleted."""
    count = len(next(iter(keys.values())))
    given = {f"k{n}": values for n, values in enumerate(keys.values())}
    as_stored = ", ".join(
        f"CAST(k{n}, {literal(table.holders[name].name)}) AS __key{n}"
        for n, name in enumerate(keys)
    )
    selected = [f"{quoted(name)} AS __key{n}" for n, name in enumerate(keys)]
    selected += [
        f"CAST({quoted(name)}, {literal(wire_type(table.holders[name].arrow))}) AS __value{n}"
        for n, name in enumerate(columns)
    ]
    selected.append(f"{quoted(table.versioning[0]) if table.versioning else 0} AS __version")
    same_key = " AND ".join(
        f"isNotDistinctFrom(stored.__key{n}, asked.__key{n})"
        if table.holders[name].nullable
        else f"stored.__key{n} = asked.__key{n}"
        for n, name in enumerate(keys)
    )
    rows = await server.select(
        f"SELECT {', '.join(['__row', *(f'__value{n}' for n in range(len(columns)))])} "
        f"FROM (SELECT {', '.join(selected)} FROM {quoted(table.name)} "
        f"WHERE ({', '.join(map(quoted, keys))}) IN (SELECT {as_stored} FROM {GIVEN})) AS stored "
        f"JOIN (SELECT {as_stored}, row AS __row FROM {GIVEN}) AS asked ON {same_key} "
        "ORDER BY __version DESC LIMIT 1 BY __row",
        pa.record_batch(given | {"row": np.arange(count)}),
    )
    places = np.full(count, -1)
    places[rows[0].to_numpy()] = np.arange(len(rows))
    exists = places >= 0
    spread = pa.array(places, mask=~exists)
    return Found(
        exists,
        {
            name: values.combine_chunks().cast(table.holders[name].arrow).take(spread)
            for name, values in zip(columns, rows.columns[1:], strict=True)
        },
    )


def differing(ours: Columns, found: Found, names: Sequence[str]) -> Flags:
    """The rows that are stored with another value in any of some columns."""
    rows = np.flatnonzero(found.exists)
    differs = np.zeros(len(found.exists), bool)
    for name in names:
        new, old = (_comparable(side[name].take(rows)) for side in (ours, found.columns))
        differs[rows] |= np.array([repr(a) != repr(b) for a, b in zip(new, old, strict=True)], bool)
    return differs


def _comparable(values: pa.Array) -> list[object]:
    return (values.cast(pa.string()) if pa.types.is_temporal(values.type) else values).to_pylist()
