"""Checking records against every keyword of their JSON Schema, one at a time."""

import json

import jsonschema_rs
import pyarrow as pa
from referencing.jsonschema import DRAFT4, DRAFT6, DRAFT201909, DRAFT202012

from tailrace.core.errors import Rejected
from tailrace.formats.registry.json_documents import Documents

_VALIDATORS = {
    DRAFT4.name: jsonschema_rs.Draft4Validator,
    DRAFT6.name: jsonschema_rs.Draft6Validator,
    DRAFT201909.name: jsonschema_rs.Draft201909Validator,
    DRAFT202012.name: jsonschema_rs.Draft202012Validator,
}


class Validator:
    def __init__(self, documents: Documents) -> None:
        """Raises `ValueError`."""
        kind = _VALIDATORS.get(documents.draft.name, jsonschema_rs.Draft7Validator)
        try:
            self._validator = kind(documents.root, retriever=documents.referred_to)
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"it is not a valid JSON Schema: {error.message}") from None

    def check(self, values: pa.Array) -> None:
        """Raises `Rejected`."""
        faults = {row: self._fault(text) for row, text in enumerate(values.storage.to_pylist())}
        if bad := {row: fault for row, fault in faults.items() if fault}:
            raise Rejected(list(bad), list(bad.values()))

    def _fault(self, text: str) -> str | None:
        try:
            self._validator.validate(json.loads(text))
        except jsonschema_rs.ValidationError as error:
            return f"it violates its schema at #/{'/'.join(map(str, error.schema_path))}"
        except ValueError:
            return "it holds a number, a string or a depth of nesting that cannot be validated"
        return None
