"""What the converters of Confluent's three formats share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data, Mixed, Rows
from tailrace.core.errors import Rejected
from tailrace.core.schemas import JSON
from tailrace.formats.converters import Converter
from tailrace.formats.registry.cache import Entry
from tailrace.formats.registry.client import Registered, Unknown, Unusable
from tailrace.formats.registry.frames import Frames, with_header_ids
from tailrace.formats.registry.settings import RegistrySettings

SchemaType = Literal["AVRO", "PROTOBUF", "JSON"]
#: Reads the payloads of one schema. Raises `Rejected`.
Reader = Callable[[pa.Array], Data | Mixed]
FormatSettings = TypeVar("FormatSettings", bound=RegistrySettings)


def registry_converter(
    settings_class: type[FormatSettings],
    schema_type: SchemaType,
    prepare: Callable[[FormatSettings, Registered], Reader],
) -> Converter:
    """`prepare` raises `ValueError` for a schema that it cannot use, whose records are rejected.

    Its result is kept for all tasks with the same settings, so threads share it.
    """

    def reader_or_reason(settings: FormatSettings, schema: Registered | Unusable) -> Reader | str:
        if isinstance(schema, Unusable):
            return schema.reason
        if schema.type != schema_type:
            return f"its type is {schema.type}, and this converter reads {schema_type}"
        if schema.has_read_rules and not settings.rules_disabled:
            return (
                "it has rules that run on reading, such as decryption, which are not supported; "
                "rule.executors._default_.disabled=true reads records as they are stored"
            )
        try:
            return prepare(settings, schema)
        except ValueError as error:
            return str(error)

    def reader(settings: FormatSettings, entry: Entry) -> Reader | str:
        assert not isinstance(entry.answer, Unknown)
        use = schema_type, prepare, settings.reading_options
        if use not in entry.readers:
            entry.readers[use] = reader_or_reason(settings, entry.answer)
        return entry.readers[use]

    def convert(settings: FormatSettings, column: pa.Array) -> Mixed:
        frames = Frames.of(column)
        entries = settings.schemas.lookup(frames.rows)
        unknown = [
            (frames.rows[name], [entry.answer.reason] * len(frames.rows[name]))
            for name, entry in entries.items()
            if isinstance(entry.answer, Unknown)
        ]
        _reject(unknown, retriable=True)
        groups: list[tuple[Rows, Data]] = []
        faults: list[tuple[Rows, Sequence[str]]] = []
        for name, rows in frames.rows.items():
            read = reader(settings, entries[name])
            if isinstance(read, str):
                faults.append((rows, [f"schema {name} cannot be used: {read}"] * len(rows)))
                continue
            try:
                values = read(frames.payloads(rows))
            except Rejected as rejected:
                if not len(rejected.rows):
                    raise
                faults.append((rows[np.asarray(rejected.rows)], rejected.reasons))
                continue
            mixed = values if isinstance(values, Mixed) else Mixed.of(values)
            groups += [(rows[places], data) for places, data in mixed.groups]
        _reject(faults, retriable=False)
        if len(frames.tombstones):
            groups.append((frames.tombstones, Data(pa.nulls(len(frames.tombstones), JSON))))
        return Mixed(groups)

    assemble = partial(with_header_ids, indexes=schema_type == "PROTOBUF")
    return Converter(settings_class, "typed", convert, assemble)


def _reject(faults: Sequence[tuple[Rows, Sequence[str]]], *, retriable: bool) -> None:
    """Raise one rejection for the bad rows of all schemas, if there are any."""
    if faults:
        rows = np.concatenate([rows for rows, _ in faults])
        reasons = [reason for _, texts in faults for reason in texts]
        order = np.argsort(rows).tolist()
        raise Rejected(rows[order].tolist(), [reasons[at] for at in order], retriable=retriable)
