"""The fields of the JSON and TSKV parsers, from a flat list or from a schema file's text."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import orjson
import pyarrow as pa

from tailrace.core.schemas import JSON

INSTANT = pa.timestamp("us", "UTC")
TYPES: dict[str, pa.DataType] = {
    **{
        name: pa.type_for_alias(name)
        for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
    },
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "utf8": pa.string(),
    "string": pa.binary(),
    "any": JSON,
    "datetime": INSTANT,
}
#: The types of a whole key or value.
RawType = Literal["bytes", "string", "json"]
MAX_FIELDS, MAX_STEPS = 1000, 64

_FLAGS = ("key", "required")
_MEMBERS = ("name", "type", *_FLAGS, "path")
#: Taken as part of a name, these would give a column of nulls.
_MARKUP = re.compile(r"""["'`]|(^|\s)#|^(//|[-*]\s)""")
_JSON_PATH = re.compile(r"""^\$[.[]|=\s*["']""")


class Having(NamedTuple):
    """The first object in an array whose member has this text."""

    member: str
    text: str


#: A member's name, or a choice of one element.
Step: TypeAlias = str | int | Having


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: pa.DataType
    #: Starts with a name.
    steps: tuple[Step, ...]
    key: bool = False
    required: bool = False


def parse_fields(text: str) -> tuple[Field, ...]:
    """Raises `ValueError`."""
    text = text.removeprefix("\ufeff").strip()
    if text.startswith(("[", "{")):
        entries = _schema_file(text)
    else:
        entries = [_flat(item) for item in re.split("[,\r\n]", text) if item.strip()]
    if not 0 < len(entries) <= MAX_FIELDS:
        raise ValueError(f"must list from 1 to {MAX_FIELDS} fields")
    fields: dict[str, Field] = {}
    for number, entry in enumerate(entries, 1):
        try:
            field = _field(entry)
            if fields.setdefault(field.name, field) is not field:
                raise ValueError(f"the name {field.name!r} is listed twice")
        except ValueError as error:
            raise ValueError(f"field {number}: {error}") from None
    return tuple(fields.values())


def _schema_file(text: str) -> list[Any]:
    try:
        entries = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    if not isinstance(entries, list):
        raise ValueError("must be a JSON array of fields, not an object")
    return entries


def _flat(item: str) -> dict[str, Any]:
    if _MARKUP.search(item := item.strip()):
        problem = "a list takes no quotes, comments or bullets; a schema file takes any name"
        raise ValueError(f"{item!r}: {problem}")
    head, _, path = item.partition("=")
    name, *words = (word.strip() for word in head.split(":"))
    flags = [word.lower() for word in words[1:]]
    if not words or not set(flags) <= set(_FLAGS):
        raise ValueError(f"{item!r} is not NAME:TYPE[:key][:required][=PATH]")
    return {"name": name, "type": words[0], "path": path, **dict.fromkeys(flags, True)}


def _field(entry: Any) -> Field:
    if not isinstance(entry, dict):
        raise ValueError("must be an object with a name and a type")
    entry = {member.strip().lower(): value for member, value in entry.items() if value is not None}
    for member, value in entry.items():
        if member not in _MEMBERS:
            raise ValueError(f"{member!r} is not one of {', '.join(_MEMBERS)}")
        if not isinstance(value, bool if member in _FLAGS else str):
            raise ValueError(f"{member} must be {'true or false' if member in _FLAGS else 'text'}")
    name, kind, path = (entry.get(member, "").strip() for member in ("name", "type", "path"))
    if not name or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise ValueError("needs a name, with no control character in it")
    if kind.lower() not in TYPES:
        raise ValueError(f"the type {kind!r} of {name} is not one of {', '.join(TYPES)}")
    flags = (entry.get(flag, False) for flag in _FLAGS)
    return Field(name, TYPES[kind.lower()], _steps(path) if path else (name,), *flags)


def _steps(path: str) -> tuple[Step, ...]:
    """A slash separates names only in a path with no dot."""
    separator = "." if "." in re.sub(r"\[[^][]*]", "", path) else "/"
    steps: list[Step] = []
    for name, index, member, text, stray in re.findall(
        rf"([^][{separator}]+)|\[([0-9]{{1,9}})]|\[([^][=]+)=([^][]*)]|([][])", path
    ):
        if name.isspace():
            continue
        if stray or not (name or steps) or _JSON_PATH.search(path):
            raise ValueError(f"the path {path!r} is not like a.b, a[0].b or a[member=text].b")
        steps.append(int(index) if index else name.strip() or Having(member.strip(), text.strip()))
    if not 0 < len(steps) <= MAX_STEPS:
        raise ValueError(f"a path must have from 1 to {MAX_STEPS} steps")
    return tuple(steps)
