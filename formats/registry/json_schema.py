"""Confluent's JSON Schema converter."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, ClassVar, Literal

import numpy as np
import pyarrow as pa

from tailrace.config.keys import AnyCase, key
from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import Rejected
from tailrace.core.schemas import UNLISTED_FIELD
from tailrace.formats.json.faults import Budget, refuse
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import Values
from tailrace.formats.registry.client import Registered
from tailrace.formats.registry.converter import registry_converter
from tailrace.formats.registry.json_documents import Documents
from tailrace.formats.registry.json_mapping import Mapper, parse_exactly
from tailrace.formats.registry.json_shapes import (
    MISFIT,
    UNLISTED,
    Finding,
    Inexact,
    Reader,
    Result,
    Shape,
)
from tailrace.formats.registry.settings import WRITING_ONLY, RegistrySettings
from tailrace.formats.typed.nesting import valid_rows

_NULLS = "a default fills an absent member, and an allowed null stays null"
_UNIONS = "a union of one type is always that type"
_UNLISTED = f"tailrace.unlisted.members keeps such members in the field {UNLISTED_FIELD}"


class JsonSchemaSettings(RegistrySettings):
    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            (
                "decimal.format",
                "object.additional.properties",
                "connect.meta.data",
                "json.indent.output",
                "json.oneof.for.nullables",
                "json.schema.spec.version",
                "json.write.dates.iso8601",
                "json.default.property.inclusion",
            ),
            WRITING_ONLY,
        ),
        "use.optional.for.nonrequired": "a property that is not required is always optional",
        "ignore.default.for.nullables": _NULLS,
        "replace.null.with.default": _NULLS,
        "json.fail.unknown.properties": "it is for Java classes: see tailrace.unlisted.members",
        "scrub.invalid.names": "JSON has no invalid names",
        "flatten.singleton.unions=true": _UNIONS,
        "preserve.additional.properties=true": _UNLISTED,
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "flatten.singleton.unions": _UNIONS,
        "preserve.additional.properties": f"{_UNLISTED}: set that to drop instead",
    }

    validates: bool = key(
        "json.fail.invalid.schema",
        False,
        "Also check each record against the keywords that do not decide types, such as minimum.",
    )
    general_unions: bool = key(
        "generalized.sum.type.support",
        False,
        "Name the fields of a union connect_union_field_N.",
        shapes=True,
    )
    draft7: bool = key("ignore.modern.dialects", False, "Read later drafts as draft 7.")
    unlisted: Annotated[Literal["keep", "drop", "reject"], AnyCase] = key(
        "tailrace.unlisted.members",
        "keep",
        f"For members that an object's schema does not list: keep them in a field {UNLISTED_FIELD}"
        ", drop them as Confluent's converter does, or reject the record.",
        shapes=True,
    )
    inexact: Annotated[Inexact, AnyCase] = key(
        "tailrace.inexact.numbers",
        "reject-integers",
        "For a number with more digits than a float64 holds: reject the record if it is an "
        "integer, such as an id, reject it always, or round as Confluent's converter does.",
    )


class SchemaReader:
    def __init__(self, settings: JsonSchemaSettings, schema: Registered) -> None:
        self._unlisted = settings.unlisted
        self._inexact = settings.inexact
        self._validator = None
        with _refusing_malformed():
            documents = Documents(schema, draft7=settings.draft7, parse=parse_exactly)
            top = documents.top()

            def shape(unlisted: str | None) -> Shape:
                mapper = Mapper(documents, general=settings.general_unions, unlisted=unlisted)
                found = mapper.shape([top])
                return found.changed(version=found.schema.version or schema.version)

            self._shape, self._open_shape = shape(None), shape(UNLISTED_FIELD)
            if settings.validates:
                from tailrace.formats.registry.json_validation import Validator

                self._validator = Validator(Documents(schema, draft7=settings.draft7))

    def __call__(self, payloads: pa.Array) -> Data | Mixed:
        texts = checked(utf8(payloads))
        refuse(~valid_rows(texts), "no JSON follows the schema's id")
        if self._validator:
            self._validator.check(texts)
        values = Values.of(texts)
        array, findings = self._read(self._shape, values)
        faults = (MISFIT, UNLISTED) if self._unlisted == "reject" else (MISFIT,)
        _reject([finding for finding in findings if finding.weight in faults])
        data = Data(array, self._shape.schema)
        unlisted = [finding.items for finding in findings if finding.weight == UNLISTED]
        if not unlisted or self._unlisted == "drop":
            return data
        wider = np.unique(np.concatenate(unlisted)).astype(np.int64)
        array, _ = self._read(self._open_shape, values.take(wider))
        groups = [(wider, Data(array, self._open_shape.schema))]
        if len(rest := np.delete(np.arange(len(values)), wider)):
            groups.append((rest, data.take(rest)))
        return Mixed(groups)

    def _read(self, shape: Shape, values: Values) -> Result:
        budget = Budget(int((values.ends - values.starts).sum()))
        return Reader(self._inexact, budget).read(shape, values)


def _reject(findings: list[Finding]) -> None:
    reasons = {row: found.reason for found in reversed(findings) for row in found.items.tolist()}
    if rows := sorted(reasons):
        raise Rejected(rows, [reasons[row] for row in rows])


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    """A registry may hold any text, and a keyword in it any value."""
    try:
        yield
    except Rejected:
        raise ValueError("its defaults expand to too much") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (AttributeError, TypeError, LookupError) as error:
        raise ValueError(f"a keyword in it has a value of the wrong type ({error})") from None


JSON_SCHEMA = registry_converter(JsonSchemaSettings, "JSON", SchemaReader)
