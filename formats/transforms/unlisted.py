"""The field in which the JSON Schema converter keeps the members that a schema does not list.

Confluent's converter drops them, so a config that hides a field must hide it in here too.
"""

import re
from collections.abc import Callable

from tailrace.core.columns import Data
from tailrace.core.schemas import UNLISTED_FIELD, Schema
from tailrace.formats.transforms.checks import naming
from tailrace.formats.transforms.members import Members
from tailrace.formats.transforms.objects import Fields

_ANY_FORM = re.compile(f"_*{UNLISTED_FIELD}")


def unlisted_field(schema: Schema) -> str | None:
    untyped = (name for name, field in schema.fields if field.type == "json")
    names = filter(_ANY_FORM.fullmatch, untyped if schema.type == "struct" else ())
    return max(names, key=len, default=None)


def rename_unlisted(fields: Fields, schema: Schema, new_name: Callable[[str], str | None]) -> None:
    """Rename the unlisted members of structs with this schema. None drops a member."""
    if name := unlisted_field(schema):
        field = fields.get(name)
        with naming(name):
            members = Members.of(field)
        members.rename(new_name)
        fields.put(name, Data(members.join(), field.schema))
