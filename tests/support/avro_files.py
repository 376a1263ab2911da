"""Writing values through a file format, and reading Avro files with fastavro."""

import io
import json
from dataclasses import replace

import fastavro
import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data, Mixed
from tailrace.core.headers import no_headers
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.schemas import Schema
from tailrace.formats.row_values import column


def struct(fields, **traits):
    return Schema("struct", fields=tuple(fields.items()), **traits)


def typed(schema, values):
    """A slice of a longer column, as most are."""
    return Mixed.of(Data(column([*values[:1], *values], schema)[1:], schema))


def records_of(value, **columns):
    count = len(value)
    offsets, keys = np.arange(count), pa.nulls(count, pa.binary())
    place = TopicPartition("t", 0)
    records = Records(place, 0, count, offsets, offsets + 1000, keys, value, no_headers(count))
    return replace(records, **columns)


def written(files, *batches):
    encoder = files.open()
    for records in batches:
        files.shapes(records)
        encoder.write(records)
    encoder.close()
    return bytes(encoder.output)


def read_avro(data, **options):
    return list(fastavro.reader(io.BytesIO(data), **options))


def avro_schema_of(data):
    return json.loads(fastavro.reader(io.BytesIO(data)).metadata["avro.schema"])
