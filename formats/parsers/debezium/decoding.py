"""From the bytes of keys and values to typed columns, with or without a Schema Registry."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.connector import Column
from tailrace.core.columns import Data, Rows, among, rows_by
from tailrace.core.errors import Rejected, Unready
from tailrace.core.records import Records
from tailrace.core.schemas import Schema
from tailrace.core.sieve import Sieve
from tailrace.formats.converters.envelopes import NO_ENVELOPE, open_envelopes
from tailrace.formats.converters.json_schemas import parse_schema
from tailrace.formats.json.faults import RECORD_ALLOWANCE, Budget, Faults
from tailrace.formats.json.values import Values
from tailrace.formats.parsers.debezium.settings import DebeziumSettings
from tailrace.formats.registry.avro import AVRO
from tailrace.formats.registry.cache import SchemaCache
from tailrace.formats.registry.client import Registered
from tailrace.formats.registry.frames import Frames, SchemaId, with_header_ids
from tailrace.formats.registry.json_schema import JSON_SCHEMA
from tailrace.formats.typed.read import Reader, with_default

T = TypeVar("T")
Groups = list[tuple[Rows, Data]]
#: By row of the batch: why it is set aside.
Reasons = dict[int, str]

_NO_SCHEMA = "it has no schema: have Debezium's JSON converter run with schemas.enable=true"
_NO_REGISTRY = "it starts with a schema's id: set parser.schema.registry.url"
_OF_SOURCE = ("db", "schema", "table")


def sifted(rows: Rows, attempt: Callable[[Rows], T], reasons: Reasons) -> Iterator[tuple[Rows, T]]:
    """The results for the rows that pass, in order. The others go into `reasons`."""
    sieve = Sieve(len(rows))
    for places in filter(len, sieve):
        try:
            result = attempt(rows[places])
        except Rejected as rejected:
            if bad := sieve.reject(rejected):
                reasons.update(zip(rows[list(bad.rows)].tolist(), bad.reasons, strict=True))
        else:
            yield rows[places], result


def decode(settings: DebeziumSettings, records: Records, name: Column, reasons: Reasons) -> Groups:
    """Keys or values by schema, but for those that are null or empty. Raises `Unready`."""
    column = getattr(records, name)
    if settings.parser_registry:
        column = with_header_ids(name, column, records.headers, indexes=False)
    first = pc.binary_slice(column, 0, 1).fill_null(b"")
    filled = np.asarray(pc.not_equal(first, b""))
    framed = filled & np.asarray(pc.less_equal(first, b"\1"))
    enveloped = partial(_enveloped, name == "value" and not settings.parser_flattened)

    def attempt(read: Callable[[pa.Array], Groups], rows: Rows) -> Groups:
        return read(column if len(rows) == len(column) else column.take(rows))

    return [
        (rows[places], data)
        for chosen, read in ((framed, partial(_framed, settings)), (filled & ~framed, enveloped))
        for rows, groups in sifted(np.flatnonzero(chosen), partial(attempt, read), reasons)
        for places, data in groups
    ]


def _framed(settings: DebeziumSettings, column: pa.Array) -> Groups:
    if not settings.parser_registry:
        raise Rejected(range(len(column)), _NO_REGISTRY)
    for_json, for_avro = settings.parser_registry
    frames = Frames.of(column)
    if (entries := for_json.schemas.lookup(frames.rows)) is None:
        raise Unready(partial(_fetch, for_json.schemas, list(frames.rows)))
    is_avro = np.zeros(len(column), np.int8)
    for name, entry in entries.items():
        answer = entry.answer
        is_avro[frames.rows[name]] = isinstance(answer, Registered) and answer.type == "AVRO"
    groups = []
    for rows in rows_by(is_avro):
        converter, keys = (AVRO, for_avro) if is_avro[rows[0]] else (JSON_SCHEMA, for_json)
        with among(rows):
            mixed = converter.convert(keys, column.take(rows))
        groups += [(rows[places], data) for places, data in mixed.groups]
    return groups


async def _fetch(schemas: SchemaCache, ids: list[SchemaId]) -> None:
    await schemas.fetch(ids)


def _enveloped(are_events: bool, column: pa.Array) -> Groups:
    try:
        envelopes = open_envelopes(column)
    except Rejected as rejected:
        reasons = [_NO_SCHEMA if text == NO_ENVELOPE else text for text in rejected.reasons]
        raise Rejected(rejected.rows, reasons or rejected.reason) from None
    reader = _Reader(False, Budget(column.nbytes, RECORD_ALLOWANCE))
    groups, faults = [], Faults()
    for rows in rows_by(envelopes.labels):
        text, payloads = envelopes.schemas[envelopes.labels[rows[0]]], envelopes.payloads.take(rows)
        with faults, among(rows):
            if text is None:
                # Old converters write a null so.
                if payloads.kinds.any():
                    raise Rejected(np.flatnonzero(payloads.kinds).tolist(), _NO_SCHEMA)
                continue
            try:
                schema = parse_schema(text, null_takes_default=False)
            except ValueError as error:
                raise Rejected(range(len(rows)), f"the schema is not valid: {error}") from None
            schema = _needed(schema) if are_events else schema
            groups.append((rows, Data(reader.read(payloads, schema), schema)))
    faults.check()
    return groups


@lru_cache(64)
def _needed(event: Schema) -> Schema:
    """Without the members that decide nothing. An old row may lack all but its key."""
    members = dict(event.fields)
    needed = {name: schema for name, schema in event.fields if name in ("op", "after")}
    if before := members.get("before"):
        fields = (
            (name, replace(each, optional=True, default=None)) for name, each in before.fields
        )
        needed["before"] = replace(before, fields=tuple(fields))
    if source := members.get("source"):
        named = tuple(field for field in source.fields if field[0] in _OF_SOURCE)
        needed["source"] = replace(source, fields=named)
    return replace(event, fields=tuple(needed.items()))


@dataclass(frozen=True, slots=True)
class _Reader(Reader):
    """A field takes its default if it is absent, and not if it is null."""

    def _read(self, values: Values, schema: Schema, path: str, has_parent: np.ndarray) -> pa.Array:
        if schema.default and (absent := has_parent & (values.ends == 0)).any():
            self.budget.charge(int(absent.sum()) * len(schema.default))
            values = with_default(values, absent, schema.default)
        return Reader._read(self, values, schema, path, has_parent)
