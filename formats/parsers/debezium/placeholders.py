"""Finding what Debezium writes for a TOAST value that an update has left alone."""

import base64
import hashlib
import uuid
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags
from tailrace.core.schemas import Schema
from tailrace.formats.parsers.debezium.types import VARIABLE_DECIMAL
from tailrace.formats.typed import decimals
from tailrace.formats.typed.nesting import items


class Placeholder:
    def __init__(self, mark: bytes) -> None:
        self._bytes = mark
        self._text = text = mark.decode(errors="replace")
        self._numbers = np.frombuffer(mark, np.int8).tolist()
        digest = hashlib.md5(mark, usedforsecurity=False).digest()
        self._texts = pa.array(
            [
                text,
                # A bytea, under each binary.handling.mode.
                base64.b64encode(mark).decode(),
                base64.urlsafe_b64encode(mark).decode(),
                mark.hex(),
                # An item of a uuid[], and an hstore.
                str(uuid.UUID(bytes=digest, version=3)),
                orjson.dumps({text: text}).decode(),
            ]
        )

    def find(self, array: pa.Array, schema: Schema) -> Flags:
        if schema.type == "string":
            return np.asarray(pc.is_in(array, self._texts))
        if schema.type == "bytes":
            return np.asarray(pc.equal(array, self._bytes).fill_null(False))
        found = np.zeros(len(array), np.bool_)
        if not schema.values:
            return found
        offsets, inner = items(array)
        sizes = np.diff(offsets)
        if numbers := None if schema.keys else self._as_numbers(schema.values):
            rows = np.flatnonzero(sizes == len(numbers))
            found[rows] = [each == numbers for each in array.take(rows).to_pylist()]
        else:
            rows = np.flatnonzero(sizes == 1)
            lone = inner.take(offsets[rows])
            found[rows] = self.find(lone.field(1) if schema.keys else lone, schema.values)
        return found

    def _as_numbers(self, item: Schema) -> list[Any] | None:
        """An array of numbers has one for each byte."""
        if item.name == VARIABLE_DECIMAL:
            return [{"scale": 0, "value": decimals.from_text(str(n), 0)} for n in self._numbers]
        if (scale := decimals.scale_of(item)) is not None:
            return [decimals.from_text(str(number), scale) for number in self._numbers]
        return self._numbers if item.type.startswith(("int", "float")) else None
