"""Kafka Connect's schemas, and the Arrow types that hold their values.

A value is held as Connect stores it: a timestamp is an int64 and a decimal is bytes. The
schema's name says what it means.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa

#: Checked, compact JSON text. An Arrow null is "absent"; the text `null` is JSON's null.
JSON = pa.json_(pa.string())

#: Connect's types, Protobuf's widest integer, and "json" for a value with no schema.
Type = Literal[
    "boolean",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint64",
    "float32",
    "float64",
    "string",
    "bytes",
    "array",
    "map",
    "struct",
    "json",
]

#: Bytes: the unscaled value, big-endian in two's complement. The parameter `scale` is required.
DECIMAL = "org.apache.kafka.connect.data.Decimal"
PRECISION_PARAMETER = "connect.decimal.precision"
DATE = "org.apache.kafka.connect.data.Date"
TIME = "org.apache.kafka.connect.data.Time"
TIMESTAMP = "org.apache.kafka.connect.data.Timestamp"
#: A struct of int64 `seconds` and int32 `nanos`.
INSTANT = "google.protobuf.Timestamp"
#: A string in the usual form.
UUID = "uuid"

#: The field for the members that a JSON Schema does not list. It gets more underscores in front if
#: the struct has another field of this name.
UNLISTED_FIELD = "_unlisted"

#: What the integers of each name count. Those that Connect lacks have Avro's names.
TEMPORAL: dict[str, pa.DataType] = {
    DATE: pa.date32(),
    TIME: pa.time32("ms"),
    TIMESTAMP: pa.timestamp("ms", "UTC"),
    "time-micros": pa.time64("us"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}

#: The most levels of nesting in a schema, and the most schemas in it at all levels.
MAX_SCHEMA_DEPTH, MAX_SCHEMA_SIZE = 64, 10_000

_NAMED_OTHERWISE = {"boolean": pa.bool_(), "bytes": pa.binary(), "json": JSON}


@dataclass(frozen=True)
class Schema:
    type: Type
    optional: bool = False
    name: str | None = None
    version: int | None = None
    doc: str | None = None
    parameters: tuple[tuple[str, str], ...] = ()
    #: As JSON text, the way that the JSON converter writes values.
    default: str | None = None
    #: A struct's fields. For "json": the members, if any, that a transform has given a type.
    fields: tuple[tuple[str, "Schema"], ...] = ()
    #: Of a map.
    keys: "Schema | None" = None
    #: Of a map or an array.
    values: "Schema | None" = None

    def parameter(self, name: str) -> str | None:
        return dict(self.parameters).get(name)

    @cached_property
    def arrow(self) -> pa.DataType:
        """Every field in it is nullable: `optional` is checked by whoever fills a column."""
        if self.type == "struct":
            return pa.struct([(name, field.arrow) for name, field in self.fields])
        if self.keys and self.values:
            return pa.map_(self.keys.arrow, self.values.arrow)
        if self.values:
            return pa.list_(self.values.arrow)
        return _NAMED_OTHERWISE.get(self.type) or pa.type_for_alias(self.type)


SCHEMALESS = Schema("json", optional=True)
OPTIONAL_STRING = Schema("string", optional=True)
OPTIONAL_BYTES = Schema("bytes", optional=True)
