"""What the converters of Confluent's three formats share."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, Literal, NoReturn, TypeVar

import pyarrow as pa

from tailrace.core.columns import Data, Mixed, Rows, among
from tailrace.core.errors import Fatal, Rejected, Unready
from tailrace.core.schemas import JSON
from tailrace.formats.converters import Converter
from tailrace.formats.json.faults import Faults
from tailrace.formats.registry.cache import Entry
from tailrace.formats.registry.client import Registered, Unknown, Unusable
from tailrace.formats.registry.frames import Frames, SchemaId, with_header_ids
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
    """`prepare` raises `ValueError` for a schema that it cannot use. It may wait on I/O.

    Its result is kept for all tasks with the same settings, so threads share it.
    """
    assemble = partial(with_header_ids, indexes=schema_type == "PROTOBUF")
    return Converter(settings_class, "typed", _Format(schema_type, prepare).convert, assemble)


@dataclass(frozen=True)
class _Format(Generic[FormatSettings]):
    schema_type: SchemaType
    prepare: Callable[[FormatSettings, Registered], Reader]

    def convert(self, settings: FormatSettings, column: pa.Array) -> Mixed:
        frames = Frames.of(column)
        entries, use = settings.schemas.lookup(frames.rows), self._use(settings)
        if entries is None or any(use not in entry.readers for entry in entries.values()):
            raise Unready(partial(self._get_ready, settings, list(frames.rows)))
        _reject_unknown(frames, entries)
        groups: list[tuple[Rows, Data]] = []
        faults = Faults()
        for name, rows in frames.rows.items():
            with faults, among(rows):
                values = entries[name].readers[use](frames.payloads(rows))
                mixed = values if isinstance(values, Mixed) else Mixed.of(values)
                groups += [(rows[places], data) for places, data in mixed.groups]
        faults.check()
        if len(frames.tombstones):
            groups.append((frames.tombstones, Data(pa.nulls(len(frames.tombstones), JSON))))
        return Mixed(groups)

    def _use(self, settings: FormatSettings) -> Hashable:
        return self, settings.reading_options

    async def _get_ready(self, settings: FormatSettings, ids: list[SchemaId]) -> None:
        use = self._use(settings)
        for name, entry in (await settings.schemas.fetch(ids)).items():
            if isinstance(entry.answer, Unknown):
                entry.readers[use] = None
            elif use not in entry.readers:
                reader = await asyncio.to_thread(self._reader, settings, name, entry.answer)
                entry.readers[use] = reader

    def _reader(
        self, settings: FormatSettings, name: SchemaId, schema: Registered | Unusable
    ) -> Reader:
        if isinstance(schema, Unusable):
            cause = schema.reason
        elif schema.type != self.schema_type:
            found = f"the type of schema {name} is {schema.type}"
            return partial(reject_all, f"{found}, and this converter reads {self.schema_type}")
        elif schema.has_read_rules and not settings.rules_disabled:
            cause = (
                "it has rules that run on reading, such as decryption, which are not supported; "
                "rule.executors._default_.disabled=true reads records as they are stored"
            )
        else:
            try:
                return self.prepare(settings, schema)
            except ValueError as error:
                cause = str(error)
        return unusable(settings, f"schema {name}", cause)


def unusable(settings: RegistrySettings, what: str, cause: str) -> Callable[..., NoReturn]:
    """Stands for the reader of a schema that cannot be used. Its records may well be sound."""
    reason = f"{what} cannot be used: {cause}"

    def fail(*_: object) -> NoReturn:
        raise Fatal(f"{reason}. To treat its records as bad, set tailrace.unusable.schemas=reject")

    return partial(reject_all, reason) if settings.unusable == "reject" else fail


def reject_all(reason: str, payloads: pa.Array, *_: object) -> NoReturn:
    raise Rejected(list(range(len(payloads))), reason)


def _reject_unknown(frames: Frames, entries: Mapping[SchemaId, Entry]) -> None:
    reasons = {
        row: entry.answer.reason
        for name, entry in entries.items()
        if isinstance(entry.answer, Unknown)
        for row in frames.rows[name].tolist()
    }
    if rows := sorted(reasons):
        raise Rejected(rows, [reasons[row] for row in rows], retriable=True)
