"""What decides the file of each record in a batch, once it has been routed and partitioned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Int64s, spans
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.formats.files.base import FileFormat, Shapes
from tailrace.formats.json.values import Values
from tailrace.formats.typed.render import to_json
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.escapes import MAX_LABEL_BYTES, escape
from tailrace.targets.objects.names import QUARTER_SECONDS, Naming
from tailrace.targets.objects.partitioner import ESCAPED

#: What a record counts towards a limit on bytes, beside its key and value.
RECORD_BYTES = 20
_TEXTS = (pa.binary(), pa.string(), JSON)

#: The escaped topic and folder, the shape, the key as it came, and the time bucket.
Traits: TypeAlias = tuple[str, str, str, bytes | None, tuple[str, ...]]
#: Row i has `values[codes[i]]`.
_Coded: TypeAlias = tuple[Int64s | None, Sequence[Any]]


@dataclass(frozen=True, slots=True)
class Labels:
    """Row i of a batch has the traits `distinct[codes[i]]`."""

    codes: Int64s
    distinct: Sequence[Traits]
    #: What each row counts towards a limit on bytes, and its time for rotation. Else zeros.
    sizes: Int64s
    times: Int64s

    @classmethod
    def of(
        cls,
        naming: Naming,
        records: Records,
        folders: pa.Array | None = None,
        shapes: Shapes | None = None,
        times: Int64s | None = None,
    ) -> Self:
        """Raises `Rejected` for the records that can have no name."""
        zeros = np.zeros(len(records), np.int64)
        if not len(records):
            return cls(zeros, [], zeros, zeros)
        if naming.needs_event_time and (rows := np.flatnonzero(records.timestamps < 0).tolist()):
            raise Rejected(rows, "the record has no timestamp, and file names show event time")
        own = records.origin.topic
        traits: list[_Coded] = [
            (None, [own]) if records.places is None else _paths(records.places.field("topic"), own),
            (None, [""]) if folders is None else _paths(folders, ""),
            shapes if shapes and not naming.template.keeps_last else (None, [""]),
            _coded(_key_bytes(records.key)) if naming.template.shows_key else (None, [None]),
            _buckets(naming, records.timestamps),
        ]
        sizes = zeros
        if naming.max_bytes:
            sizes = _sizes(records.key) + _sizes(records.value) + RECORD_BYTES
        return cls(*_combined(traits, zeros), sizes, zeros if times is None else times)

    @classmethod
    def under(
        cls,
        settings: ArchiveSettings,
        naming: Naming,
        formats: Mapping[str, FileFormat],
        records: Records,
    ) -> Self:
        """With the folders and shapes that a sink's settings give. Raises `Rejected`."""
        if not len(records):
            return cls.of(naming, records)
        folders = settings.folders(records)
        times = settings.times(records) if naming.rotation.record_interval_ms else None
        shapes = joint_shapes([files.shapes(records) for files in formats.values()])
        return cls.of(naming, records, folders, shapes, times)

    def since(self, row: int) -> Self:
        return replace(self, codes=self.codes[row:], sizes=self.sizes[row:], times=self.times[row:])


def joint_shapes(of_formats: Sequence[Shapes | None]) -> Shapes | None:
    """For records that go to several objects, in a format each."""
    given: list[Any] = [shapes for shapes in of_formats if shapes]
    if len(of_formats) == 1 or not given:
        return of_formats[0]
    codes, names = _combined(given, np.zeros(len(given[0].codes), np.int64))
    return Shapes(codes, ["\n".join(each) for each in names])


def _combined(traits: list[_Coded], zeros: Int64s) -> tuple[Int64s, list[Any]]:
    codes, count = zeros, 1
    for own, values in traits:
        if own is not None and len(values) > 1:
            encoded = pc.dictionary_encode(codes * len(values) + own)
            codes, count = encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)
    examples = np.zeros(count, np.int64)
    if count > 1:
        examples[codes] = np.arange(len(codes))
    columns = [
        [values[0]] * count if own is None else map(values.__getitem__, own[examples].tolist())
        for own, values in traits
    ]
    return codes, list(zip(*columns, strict=True))


def _coded(column: pa.Array) -> tuple[Int64s, list[Any]]:
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False).tolist()


def _paths(texts: pa.Array, as_it_is: str) -> _Coded:
    """A null counts as empty."""
    codes, distinct = _coded(texts.cast(pa.string()).fill_null(""))
    is_safe, most = texts.type == ESCAPED, MAX_LABEL_BYTES + 1
    shown = [text if text == as_it_is else _path(text[:most], is_safe) for text in distinct]
    if None in shown:
        too_long = np.array([text is None for text in shown])[codes]
        reason = f"its routed topic or its folder has over {MAX_LABEL_BYTES} bytes"
        raise Rejected(np.flatnonzero(too_long).tolist(), reason)
    return codes, shown


@lru_cache(maxsize=1 << 14)
def _path(text: str, is_escaped: bool) -> str | None:
    shown = text if is_escaped else escape(text)
    return shown if len(shown.encode()) <= MAX_LABEL_BYTES else None


def _buckets(naming: Naming, timestamps: Int64s) -> _Coded:
    if not naming.template.shows_event_time:
        return None, [()]
    codes, quarters = _coded(pa.array(timestamps // (QUARTER_SECONDS * 1000)))
    return codes, list(map(naming.bucket, quarters))


def _key_bytes(keys: pa.Array | Mixed) -> pa.Array:
    """Bytes and strings as they are, and any other key as its JSON."""
    if isinstance(keys, Mixed):
        return keys.join(pa.binary(), _typed_key_bytes)
    return (Values.of(keys).text("the key") if keys.type == JSON else keys).view(pa.binary())


def _typed_key_bytes(keys: Data) -> pa.Array:
    is_plain = keys.array.type in _TEXTS and not keys.schema.name
    return _key_bytes(keys.array if is_plain else to_json(keys))


def _sizes(column: pa.Array | Mixed) -> Int64s:
    """Values with a schema count as the average of their batch."""
    if isinstance(column, Mixed):
        sizes = np.zeros(len(column), np.int64)
        for rows, data in column.groups:
            sizes[rows] = _sizes(data.array)
        return sizes
    if column.type in _TEXTS:
        return np.diff(spans(column)[1]).astype(np.int64)
    return np.full(len(column), column.nbytes // len(column))
