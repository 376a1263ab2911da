"""Yandex's messages as JSON.

Protobuf's own parser refuses forms that Yandex's guides show, and its errors quote values.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from tailrace.config.field_paths import paths_in
from tailrace.config.files import flatten, without_nulls
from tailrace.core.errors import InvalidConfig

Fields = Iterable[tuple[str, Any]]


def as_json(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(message)


def read_request(kind: type[Message], fields: Fields) -> Message:
    """From the fields of a path, a query and what `parse_json` gives. Raises `InvalidConfig`."""
    request = kind()
    _fill(request, fields, "")
    return request


def _fill(message: Message, fields: Fields, prefix: str) -> None:
    known = message.DESCRIPTOR.fields
    by_name = {name: field for field in known for name in (field.name, field.json_name)}
    given: dict[str, tuple[str, Any]] = {}
    for name, value in fields:
        if not (field := by_name.get(name)):
            name = name[:100]
            hint = "".join(f"; did you mean {x}?" for x in get_close_matches(name, by_name, 1, 0.8))
            raise InvalidConfig({prefix + name: f"is not a field of this request{hint}"})
        if value is None:
            continue
        choice = field.containing_oneof or field
        earlier, earlier_value = given.setdefault(choice.name, (field.name, value))
        if earlier != field.name:
            raise InvalidConfig({prefix + field.name: f"cannot be set together with {earlier}"})
        if earlier_value != value:
            raise InvalidConfig({prefix + field.name: "is given twice, with different values"})
        _set(message, field, value, prefix + field.name)


def _set(message: Message, field: FieldDescriptor, value: Any, path: str) -> None:
    inner = getattr(message, field.name)
    if not field.message_type:
        if field.is_repeated:
            inner.extend(_scalar(field, each, path) for each in _require(list, value, path))
        else:
            setattr(message, field.name, _scalar(field, value, path))
    elif field.message_type.GetOptions().map_entry:
        entries = _require(dict, value, path)
        try:
            inner.update(without_nulls(flatten(entries)))
        except InvalidConfig as error:
            raise InvalidConfig({f"{path}[{k}]": v for k, v in error.problems.items()}) from None
    elif field.is_repeated:
        del inner[:]
        for index, each in enumerate(_require(list, value, path)):
            _fill(
                inner.add(), _require(dict, each, f"{path}[{index}]").items(), f"{path}[{index}]."
            )
    else:
        inner.SetInParent()
        if field.message_type.name == "Int64Value" and not isinstance(value, dict):
            _set(inner, field.message_type.fields_by_name["value"], value, path)
            return
        if field.message_type.name == "FieldMask" and isinstance(value, str):
            value = {"paths": paths_in(value) or [value] if value else []}
        _fill(inner, _require(dict, value, path).items(), f"{path}.")


def _scalar(field: FieldDescriptor, value: Any, path: str) -> Any:
    if field.type == field.TYPE_BOOL:
        return _require(bool, value, path)
    if field.type == field.TYPE_STRING:
        return flatten({path: _require(str, value, path)})[path]
    if field.enum_type:
        names = field.enum_type.values_by_name
        if not isinstance(value, str) or value not in names:
            raise InvalidConfig({path: f"must be one of {', '.join(names)}"})
        return names[value].number
    if not isinstance(value, str) or not re.fullmatch(r"-?[0-9]{1,18}", value.strip()):
        raise InvalidConfig({path: "must be a whole number of at most 18 digits"})
    return int(value)


def _require(kind: type, value: Any, path: str) -> Any:
    if not isinstance(value, kind):
        words = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
        raise InvalidConfig({path: f"must be {words[kind]}"})
    return value
