"""Running a sink's converters over a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.records import Records


@dataclass(frozen=True)
class Conversion:
    #: A converter and its settings for each column that the job reads.
    converters: Mapping[Column, tuple[Any, Any]]

    def __call__(self, records: Records) -> tuple[Records, Fatal | None]:
        """The batch converted up to its first bad record, and that record's error."""
        error = None
        while True:
            try:
                return self._convert(records), error
            except Rejected as rejected:
                records, error = before_rejected(records, rejected)

    def _convert(self, records: Records) -> Records:
        columns = {}
        for column in self.converters:
            try:
                if column == "header":
                    columns["headers"] = self._headers(records.headers)
                else:
                    columns[column] = self._column(column, getattr(records, column))
            except Rejected as rejected:
                raise Rejected(rejected.rows, f"{column}: {rejected.reason}") from None
        return replace(records, **columns)

    def _column(self, column: Column, values: pa.Array) -> pa.Array:
        converter, settings = self.converters[column]
        return converter.convert(settings, values)

    def _headers(self, headers: pa.Array) -> pa.Array:
        names, values = headers.flatten().flatten()
        bounds = headers.offsets.to_numpy()
        bounds = bounds - bounds[0]
        try:
            values = self._column("header", values)
        except Rejected as rejected:
            rows = np.unique(np.searchsorted(bounds, rejected.rows, side="right") - 1)
            raise Rejected(rows.tolist(), rejected.reason) from None
        pairs = pa.StructArray.from_arrays([names, values], ["key", "value"])
        return pa.ListArray.from_arrays(bounds, pairs)


def before_rejected(records: Records, rejected: Rejected) -> tuple[Records, Fatal]:
    """The rows ahead of the first rejected one, and the error that names it."""
    offset = int(records.offsets[rejected.rows[0]])
    error = Fatal(f"bad record at {records.origin} offset {offset}: {rejected.reason}")
    return records.between(records.start, offset), error
