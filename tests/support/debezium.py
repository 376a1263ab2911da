"""Records as Debezium writes them, and the tables that their changes leave."""

import asyncio
import hashlib
import json

from tailrace.core.errors import Unready
from tests.support.parsers import parser_of, records_of
from tests.support.registry import framed, register

_JSON_TYPES = {"boolean": "boolean", "string": "string", "bytes": "string"}
_FLOATS = {"float": "float32", "double": "float64"}


def as_json_schema(schema):
    """A Connect schema as Confluent's converter registers it."""
    kind = schema["type"]
    if kind == "struct":
        properties = {
            field["field"]: as_json_schema(field) | {"connect.index": index}
            for index, field in enumerate(schema["fields"])
        }
        found = {"type": "object", "properties": properties}
    elif kind == "array":
        found = {"type": "array", "items": as_json_schema(schema["items"])}
    elif kind == "map":
        values = as_json_schema(schema["values"])
        found = {"type": "object", "connect.type": "map", "additionalProperties": values}
    elif kind in _FLOATS:
        found = {"type": "number", "connect.type": _FLOATS[kind]}
    else:
        found = {"type": _JSON_TYPES.get(kind, "integer")}
        if kind not in ("boolean", "string"):
            found["connect.type"] = kind
    renamed = {"name": "title", "parameters": "connect.parameters", "default": "default"}
    found |= {new: schema[old] for old, new in renamed.items() if old in schema}
    return {"oneOf": [{"type": "null"}, found]} if schema.get("optional") else found


def field(name, kind, logical=None, optional=True, **more):
    """`logical` is under `io.debezium.`, unless it has no dot and so is one of Connect's."""
    schema = {"field": name, "type": kind, "optional": optional, **more}
    if logical:
        prefix = "io.debezium." if "." in logical else "org.apache.kafka.connect.data."
        schema["name"] = prefix + logical
    return schema


def struct(*fields, **more):
    return {"type": "struct", "fields": list(fields), "optional": False, **more}


ID = field("id", "int32", optional=False)
SOURCE = {"db": "shop", "schema": "public", "table": "things"}


def event_schema(columns):
    source = struct(*(field(name, "string") for name in SOURCE), field="source")
    rows = (struct(*columns, field=name, optional=True) for name in ("before", "after"))
    return struct(*rows, source, field("op", "string", optional=False))


def enveloped(schema, payload):
    return json.dumps({"schema": schema, "payload": payload}).encode()


class Stream:
    """Collects records. `write` turns a schema and a payload into bytes."""

    def __init__(self, *columns, key=(ID,), write=enveloped):
        self.columns, self.key, self.write = columns, key, write
        self.keys, self.values = [], []

    def change(self, op, after=None, before=None, **source):
        payload = {"before": before, "after": after, "source": SOURCE | source, "op": op}
        return self.add(after or before, self.write(event_schema(self.columns), payload))

    def flat(self, row):
        return self.add(row, self.write(struct(*self.columns), row))

    def add(self, row, value):
        """With the key of `row`, if there is one."""
        key = row and {each["field"]: row[each["field"]] for each in self.key}
        self.keys.append(self.write(struct(*self.key), key) if key else None)
        self.values.append(value)
        return self

    def records(self):
        return records_of(self.values, keys=self.keys)


def applied(parts, tables=None):
    """By table and then key, the rows that the changes leave."""
    tables = {} if tables is None else tables
    for changes in parts:
        changes.rows.validate(full=True)
        rows = tables.setdefault(str(changes.table), {})
        for index, row in enumerate(changes.rows.to_pylist()):
            key = tuple(row[name] for name in changes.table.key)
            if changes.deletes is not None and changes.deletes[index]:
                rows.pop(key, None)
                continue
            kept = (name for name, flags in changes.kept.items() if flags[index])
            rows[key] = row | {name: rows.get(key, {}).get(name) for name in kept}
    return tables


class Debezium:
    """Writes and parses records, with the registry at `url` if there is one."""

    def __init__(self, url=None):
        self.url, self._ids = url, {}

    def write(self, schema, payload):
        if not self.url:
            return enveloped(schema, payload)
        text = json.dumps(as_json_schema(schema))
        if text not in self._ids:
            self._ids[text] = register(self.url, hashlib.sha1(text.encode()).hexdigest(), text)
        return framed(self._ids[text], json.dumps(payload).encode())

    def parser(self, **keys):
        """It fetches schemas as the engine does."""
        registry = {"schema_registry_url": self.url} if self.url else {}
        parser = parser_of("debezium", **keys, **registry)

        def parse(records):
            while True:
                try:
                    return parser(records)
                except Unready as unready:
                    asyncio.run(unready.prepare())

        return parse

    def parse(self, stream, **keys):
        return self.parser(**keys)(stream.records())
