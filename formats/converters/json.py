"""The JSON converter."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from tailrace.config.keys import AnyCase, key
from tailrace.core.columns import Data, Mixed, Rows, among, rows_by
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import JSON, SCHEMALESS, Schema
from tailrace.formats.converters import Converter, ConverterSettings
from tailrace.formats.converters.envelopes import open_envelopes
from tailrace.formats.converters.json_schemas import parse_schema
from tailrace.formats.json.faults import (
    GROWTH_ALLOWANCE,
    GROWTH_FACTOR,
    RECORD_ALLOWANCE,
    Budget,
    Faults,
    refuse,
)
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import Values
from tailrace.formats.typed.nesting import valid_rows
from tailrace.formats.typed.read import Reader

_SCHEMAS_DOC = "Whether records have a schema: in a {schema, payload} envelope, or schema.content."


class JsonSettings(ConverterSettings):
    inert: ClassVar[Mapping[str, str]] = {
        "schemas.cache.size": "the cache of schemas is bounded by their size",
    }

    schemas: bool = key("schemas.enable", False, _SCHEMAS_DOC)
    content: str | None = key(
        "schema.content", None, "With schemas.enable, the schema of all records, which are bare."
    )
    null_takes_default: bool = key(
        "replace.null.with.default", True, "Whether a null or missing field takes its default."
    )
    decimal_format: Annotated[Literal["base64", "numeric"], AnyCase] = key(
        "decimal.format", "base64", "How decimals with a schema are written. Reading ignores it."
    )

    @cached_property
    def fixed_schema(self) -> Schema | None:
        if not self.schemas or not self.content:
            return None
        try:
            text = checked(pa.array([self.content]))[0].as_py() or "null"
            if text == "null":
                return None
            return parse_schema(text, null_takes_default=self.null_takes_default)
        except (Rejected, ValueError) as error:
            raise InvalidConfig({"schema.content": str(error)}) from None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        ignored = self.content and not self.fixed_schema and not self.schemas
        if ignored and "schemas" not in self.model_fields_set:
            raise InvalidConfig({"schema.content": "needs schemas.enable=true"})
        return self


class ConnectJsonSettings(JsonSettings):
    schemas: bool = key("schemas.enable", True, _SCHEMAS_DOC)


def _convert(settings: JsonSettings, column: pa.Array) -> Mixed:
    if not settings.schemas or column.null_count == len(column):
        return Mixed.of(Data(checked(utf8(column))))
    valid = valid_rows(column)
    present, records = np.flatnonzero(valid), column.drop_null()
    with among(present):
        groups = [(present[rows], data) for rows, data in _with_schemas(settings, records)]
    if column.null_count:
        groups.append((np.flatnonzero(~valid), Data(pa.nulls(column.null_count, JSON))))
    return Mixed(groups)


def _with_schemas(settings: JsonSettings, records: pa.Array) -> list[tuple[Rows, Data]]:
    # A record may grow as much under schema.content as it could with that schema in an envelope.
    implied = GROWTH_FACTOR * len(records) * len(settings.content or "")
    budget = Budget(records.nbytes, min(RECORD_ALLOWANCE + implied, GROWTH_ALLOWANCE))
    reader = Reader(settings.null_takes_default, budget)
    if schema := settings.fixed_schema:
        values = checked(utf8(records))
        refuse(~valid_rows(values), "blank, where the schema needs a JSON value")
        return [(np.arange(len(records)), Data(reader.read(Values.of(values), schema), schema))]

    envelopes, faults = open_envelopes(records), Faults()
    spellings: defaultdict[Schema, list[Rows]] = defaultdict(list)
    for rows in rows_by(envelopes.labels):
        with faults:
            text = envelopes.schemas[envelopes.labels[rows[0]]]
            spellings[_schema(settings, text, rows)].append(rows)
    groups = []
    for schema, parts in spellings.items():
        rows = np.sort(np.concatenate(parts)) if len(parts) > 1 else parts[0]
        payloads = (
            envelopes.payloads if len(rows) == len(records) else envelopes.payloads.take(rows)
        )
        with faults, among(rows):
            groups.append((rows, Data(reader.read(payloads, schema), schema)))
    faults.check()
    return groups


def _schema(settings: JsonSettings, text: str | None, rows: Rows) -> Schema:
    if text is None:
        return SCHEMALESS
    try:
        return parse_schema(text, null_takes_default=settings.null_takes_default)
    except ValueError as error:
        raise Rejected(rows.tolist(), f"the schema is not valid: {error}") from None


CONNECT_JSON = Converter(ConnectJsonSettings, "typed", _convert)
SCHEMALESS_JSON = Converter(JsonSettings, "typed", _convert)
