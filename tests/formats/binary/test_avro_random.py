"""Random schemas and values, and damaged copies of them, against fastavro."""

import io
import json
import random
from itertools import count

import fastavro
import pytest

from tailrace.core.errors import Rejected
from tailrace.formats.binary.avro import AvroMapping, avro_decoder
from tests.support.binary import comparable, mutated, outcomes, random_integer, random_text, values

PRIMITIVES = ("boolean", "int", "long", "float", "double", "bytes", "string")


def random_schema(rng, names, depth, kinds=("record", "array", "map", "union", "enum", "fixed")):
    kind = rng.choice(kinds) if depth and rng.random() < 0.75 else rng.choice(PRIMITIVES)

    def inner(*args):
        return random_schema(rng, names, depth - 1, *args)

    named = {"type": kind, "name": f"T{next(names)}"}
    match kind:
        case "record":
            return named | {
                "fields": [{"name": f"f{n}", "type": inner()} for n in range(rng.randrange(6))]
            }
        case "array":
            return {"type": kind, "items": inner()}
        case "map":
            return {"type": kind, "values": inner()}
        case "enum":
            return named | {"symbols": [f"S{n}" for n in range(rng.choice([1, 3, 80]))]}
        case "fixed":
            return named | {"size": rng.randint(1, 20)}
        case "union":
            branches = [inner(("record", "enum", "fixed")) for _ in range(rng.randint(1, 3))]
            # One primitive at most, so that fastavro's values tell which branch they took.
            named_ones = [branch for branch in branches if isinstance(branch, dict)]
            branches = named_ones + [b for b in branches if b not in named_ones][:1]
            branches += ["null"] * rng.randrange(2)
            return rng.sample(branches, len(branches))
    return kind


def random_value(rng, schema):
    if isinstance(schema, list):
        branch = rng.choice(schema)
        value = random_value(rng, branch)
        return (branch["name"], value) if isinstance(branch, dict) else value
    some = range(rng.randrange(4))
    match schema:
        case {"fields": fields}:
            return {field["name"]: random_value(rng, field["type"]) for field in fields}
        case {"items": items}:
            return [random_value(rng, items) for _ in some]
        case {"values": items}:
            return {random_text(rng): random_value(rng, items) for _ in some}
        case {"symbols": symbols}:
            return rng.choice(symbols)
        case {"size": size}:
            return rng.randbytes(size)
    return {
        "null": None,
        "boolean": rng.random() < 0.5,
        "int": random_integer(rng, -(2**31), 2**31 - 1),
        "long": random_integer(rng, -(2**63), 2**63 - 1),
        "float": rng.choice([rng.randint(-999, 999) / 8, float("inf"), float("nan")]),
        "double": rng.uniform(-1e300, 1e300),
        "bytes": rng.randbytes(len(some)),
        "string": random_text(rng),
    }[schema]


def as_connect(schema, value):
    if isinstance(schema, list):
        branches = {b["name"] if isinstance(b, dict) else b: b for b in schema if b != "null"}
        if value is None:
            return None
        if not isinstance(value, tuple):
            value = next(name for name in branches if name in PRIMITIVES), value
        inner = as_connect(branches[value[0]], value[1])
        return inner if len(branches) == 1 else dict.fromkeys(branches) | {value[0]: inner}
    match schema:
        case {"fields": fields}:
            return {f["name"]: as_connect(f["type"], value[f["name"]]) for f in fields}
        case {"items": items}:
            return [as_connect(items, item) for item in value]
        case {"values": items}:
            return {name: as_connect(items, item) for name, item in value.items()}
    return value


def case(seed):
    rng = random.Random(seed)
    schema = random_schema(rng, count(), 4)
    parsed = fastavro.parse_schema(schema)
    records, payloads = [random_value(rng, schema) for _ in range(20)], []
    for record in records:
        fastavro.schemaless_writer(out := io.BytesIO(), parsed, record)
        payloads.append(out.getvalue())
    return rng, schema, records, payloads, avro_decoder(json.dumps(schema), AvroMapping())


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in (0, 50, 100)], ids=str)
def test_reads_what_fastavro_writes(seeds):
    for seed in seeds:
        _, schema, records, payloads, decoder = case(seed)
        expected = [as_connect(schema, record) for record in records]
        assert comparable(values(decoder, payloads)) == comparable(expected), seed


def test_damaged_records_are_rejected_or_read_as_fastavro_reads_them():
    rejected = read = 0
    for seed in range(120):
        rng, schema, _, payloads, decoder = case(seed)
        damaged = [mutated(rng, payload) for payload in payloads]
        results = outcomes(decoder, damaged + payloads)
        assert not any(isinstance(result, Rejected) for result in results[len(damaged) :]), seed
        for payload, result in zip(damaged, results, strict=False):
            if isinstance(result, Rejected):
                rejected += 1
                continue
            source, read = io.BytesIO(payload), read + 1
            value = fastavro.schemaless_reader(source, schema, return_named_type=True)
            assert not source.read(), seed
            assert comparable(result) == comparable(as_connect(schema, value)), seed
    assert min(rejected, read) > 300
