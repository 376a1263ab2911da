"""Running built-in transforms on a few records, with no engine."""

import json
import pkgutil
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.headers import headers_type
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON, Schema

FIRST_TIMESTAMP = 1_700_000_000_000

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
PLUGINS = {
    name.rpartition(".")[2]: target
    for group in ("tailrace.transforms", "tailrace.predicates")
    for name, target in _PROJECT["entry-points"][group].items()
}


def configured(name, config):
    """The plugin and its settings. A name with two forms stands for the value's."""
    plugin = pkgutil.resolve_name(PLUGINS.get(name) or PLUGINS[f"{name}$Value"])
    return plugin, plugin.settings.parse(config)[0]


def schemaless(*texts):
    return Data(pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string())))


def typed(schema, *values):
    return Data(pa.array(values, schema.arrow), schema)


def struct(**fields):
    return Schema("struct", fields=tuple(fields.items()))


def part_of(value, *, key=None, topics=None, timestamps=None, headers=None):
    count = len(value)
    rows = np.arange(count)
    return Part(
        rows,
        pa.array(topics or ["events"] * count).dictionary_encode(),
        np.full(count, 3, np.int32),
        rows,
        np.array(timestamps) if timestamps else FIRST_TIMESTAMP + rows,
        Data(pa.nulls(count, JSON)) if key is None else key,
        value,
        pa.nulls(count, headers_type(pa.string())) if headers is None else headers,
    )


def apply(name, config, part):
    transform, settings = configured(name, config)
    return transform.apply(settings, part if isinstance(part, Part) else part_of(part))


def value_after(data, *chain):
    for name, config in chain:
        data = apply(name, config, data).value
        assert data.array.type == data.schema.arrow
    data.array.validate(full=True)
    return data


def parsed(data):
    return [text and json.loads(text) for text in data.array.to_pylist()]


def tolerating(chain, part):
    """The parts that come out of a chain, and the reason for each row that it rejects."""
    parts, reasons = [part], {}
    for name, config in chain:
        waiting, parts = parts, []
        while waiting:
            part = waiting.pop()
            try:
                result = apply(name, config, part)
                parts += [result] if isinstance(result, Part) else result
            except Rejected as rejected:
                assert len(rejected.rows)
                reasons.update(
                    zip(part.rows[rejected.rows].tolist(), rejected.reasons, strict=True)
                )
                if len(rest := np.delete(np.arange(len(part)), rejected.rows)):
                    waiting.append(part.take(rest))
    return parts, reasons
