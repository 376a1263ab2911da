"""Sorting a converted batch into parts by schema, and joining parts into a batch again."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.core import headers
from tailrace.core.columns import Data, Mixed, Rows, interleave, rows_by
from tailrace.core.parts import Part
from tailrace.core.records import PLACE, Records
from tailrace.core.schemas import JSON

Groups = list[tuple[Rows, Data]]

#: The Arrow type of each form. A header that is "typed" is held as JSON.
TYPES = {"bytes": pa.binary(), "string": pa.string(), "json": JSON, "typed": JSON}


def split(
    records: Records, alive: Rows, keys: Groups, values: Groups, all_headers: pa.Array
) -> Iterator[Part]:
    """The parts of the rows `alive`. The groups may have more rows, and the headers have those."""
    key_of, value_of = (_numbered(groups, len(records)) for groups in (keys, values))
    topics, partitions, offsets = _places(records)
    for places in rows_by((key_of * len(values) + value_of)[alive]):
        rows = alive[places]
        yield Part(
            rows,
            take(topics, rows),
            partitions[rows],
            offsets[rows],
            records.timestamps[rows],
            _share(keys[key_of[rows[0]]], rows),
            _share(values[value_of[rows[0]]], rows),
            take(all_headers, places),
        )


def join(records: Records, forms: Mapping[Column, str], parts: list[Part]) -> Records:
    """What has become of a batch, from parts whose columns have these forms already."""
    shares = [part.rows for part in parts]
    kept = np.sort(np.concatenate([np.arange(0), *shares]), kind="stable")

    def column(name: Column) -> Any:
        if name not in forms:
            return pa.nulls(len(kept), pa.binary())
        if forms[name] == "typed":
            return Mixed([(kept.searchsorted(p.rows), getattr(p, name)) for p in parts])
        return interleave(TYPES[forms[name]], shares, [getattr(p, name).array for p in parts])

    joined_headers = headers.no_headers(len(kept))
    if "header" in forms:
        kind = headers.headers_type(TYPES[forms["header"]])
        joined_headers = interleave(kind, shares, [part.headers for part in parts])
    timestamps = np.empty(len(records), np.int64)
    for part in parts:
        timestamps[part.rows] = part.timestamps
    places = None
    if records.places is not None or any(_has_moved(part, records) for part in parts):
        places = interleave(PLACE, shares, [_place_column(part) for part in parts])
    return replace(
        records,
        offsets=records.offsets[kept],
        timestamps=timestamps[kept],
        key=column("key"),
        value=column("value"),
        headers=joined_headers,
        places=places,
    )


def take(column: pa.Array, rows: Rows | None) -> pa.Array:
    return column if rows is None or len(rows) == len(column) else column.take(rows)


def _numbered(groups: Groups, count: int) -> Rows:
    """The group of each row."""
    numbers = np.zeros(count, np.int64)
    for number, (rows, _) in enumerate(groups):
        numbers[rows] = number
    return numbers


def _share(group: tuple[Rows, Data], rows: Rows) -> Data:
    group_rows, data = group
    return data if len(rows) == len(group_rows) else data.take(group_rows.searchsorted(rows))


def _places(records: Records) -> tuple[pa.DictionaryArray, Any, Any]:
    if records.places is not None:
        topics, partitions, offsets = records.places.flatten()
        return topics.dictionary_encode(), partitions.to_numpy(), offsets.to_numpy()
    zeros = np.zeros(len(records), np.int32)
    topics = pa.DictionaryArray.from_arrays(zeros, [records.origin.topic], safe=False)
    return topics, zeros + records.origin.partition, records.offsets


def _has_moved(part: Part, records: Records) -> bool:
    topic, partition = records.origin
    return part.topics.dictionary.to_pylist() != [topic] or (part.partitions != partition).any()


def _place_column(part: Part) -> pa.Array:
    columns = [part.topics.dictionary_decode(), part.partitions, part.offsets]
    return pa.StructArray.from_arrays(columns, fields=PLACE)
