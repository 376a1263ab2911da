"""The topic and folder that each record's name shows, once it has been routed and partitioned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Rows, rows_by
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records
from tailrace.formats.files.base import Shapes
from tailrace.targets.objects.names import Label
from tailrace.targets.objects.partitioner import ESCAPED

#: S3 takes names of 1,024 bytes, and MinIO 255 between slashes. A name may show its topic twice.
MAX_LABEL_BYTES = 200
_UNSAFE = re.compile(r"[%\\\x00-\x1f\x7f]")
_NOT_NAMES = {"": "%", ".": "%2E", "..": "%2E%2E"}


def escape(path: str) -> str:
    """A relative path that only descends. No two texts give the same one."""
    steps = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", path).split("/")
    return "/".join(_NOT_NAMES.get(step, step) for step in steps)


@dataclass(frozen=True, slots=True)
class Labels:
    """The labels of one batch: the record at `offsets[i]` has `distinct[codes[i]]`."""

    offsets: Int64s
    codes: Int64s
    distinct: Sequence[Label]

    @classmethod
    def plain(cls, records: Records) -> Self:
        """The source topic for all, with no folder."""
        return cls(records.offsets, np.zeros(len(records), np.int64), [Label(records.origin.topic)])

    @classmethod
    def of(cls, records: Records, folders: pa.Array | None, shapes: Shapes | None) -> Self:
        """Raises `Rejected` for the records whose names would be too long."""
        own = records.origin.topic
        topics, folder_names = [own], [""]
        codes = np.zeros(len(records), np.int64)
        if records.places is not None:
            codes, topics = _escaped(records.places.field("topic"))
        if folders is not None:
            folder_codes, folder_names = _escaped(folders, keep_empty=True)
            codes = codes * len(folder_names) + folder_codes
        kinds = shapes.names if shapes else [""]
        codes = codes * len(kinds) + (shapes.codes if shapes else 0)
        encoded = pc.dictionary_encode(codes)
        codes, numbers = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        pairs = ((*divmod(n // len(kinds), len(folder_names)), n % len(kinds)) for n in numbers)
        distinct = [Label(topics[t], folder_names[f], kinds[k]) for t, f, k in pairs]
        too_long = [
            _is_too_long(folder) or (topic != own and _is_too_long(topic))
            for topic, folder, _ in distinct
        ]
        if any(too_long):
            reason = f"its routed topic or its folder has over {MAX_LABEL_BYTES} bytes"
            raise Rejected(np.flatnonzero(np.array(too_long)[codes]).tolist(), reason)
        return cls(records.offsets, codes, distinct)

    def split(self, records: Records, most: int | None = None) -> list[tuple[Label, Rows]]:
        """The rows of each label in a stretch of the batch, up to where there are `most` labels."""
        if len(self.distinct) == 1:
            return [(self.distinct[0], np.arange(len(records)))] if len(records) else []
        first = self.offsets.searchsorted(records.start)
        codes = self.codes[first : first + len(records)]
        if most and len(self.distinct) > most:
            firsts = np.sort(np.unique(codes, return_index=True)[1])
            codes = codes[: firsts[most]] if len(firsts) > most else codes
        return [(self.distinct[codes[rows[0]]], rows) for rows in rows_by(codes)]


def _escaped(texts: pa.Array, keep_empty: bool = False) -> tuple[Int64s, list[str]]:
    """A code for each text, and the distinct texts as names show them. A null counts as empty."""
    encoded = texts.cast(pa.string()).fill_null("").dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    is_safe = texts.type == ESCAPED
    shown = [text if is_safe or (keep_empty and not text) else escape(text) for text in distinct]
    return encoded.indices.to_numpy().astype(np.int64), shown


def _is_too_long(text: str) -> bool:
    return len(text.encode()) > MAX_LABEL_BYTES
