"""Seeded records. They keep clear of the inputs that differences.py lists."""

import base64
import json
import re
import struct

from tests.differential.examples import logical
from tests.support.envelopes import envelope, random_payload, random_schema

#: Each record for the transforms has one header `lane-N`, by which a predicate can pick it.
LANES = 8
DAY = 86_400_000

_PAIRS = re.compile(rb'"keys":\s*{\s*"type":\s*"(?!string)')
_WORDS = ["", "x", "TRUE", "false", 'q"\\é😀', "a\nb", "null", "2020-01-02", "NaN", "-Infinity"]
_NUMERALS = ["12", "-7", "+5", "007", "300", "1.5", " 2e3f ", ".5", "1.", "1e999", "+" + "9" * 20]
_DATES = ["2024-02-29", "2023-14-32 and more", "1999-12-31T23:59:59.999Z", "20240102", "soon"]


def _integer(bits):
    most = 2 ** (bits - 1)
    return lambda rng: rng.choice([0, -most, most - 1, 100, rng.randrange(-most, most)])


def _millis(rng):
    return rng.choice([rng.randrange(DAY), rng.randrange(30_000) * DAY, rng.randrange(4 * 10**12)])


def _double(rng):
    wide = rng.uniform(-1, 1) * 10.0 ** rng.randint(-12, 45)
    return rng.choice([0.0, 0.1, 300.7, -3e9, 1e7, wide, wide])


def _base64(raw):
    return base64.b64encode(raw).decode()


#: A field's name tells its type, so that a seeded config can aim at one.
SCALARS = {
    "flag": ({"type": "boolean"}, lambda rng: rng.random() < 0.5),
    "tiny": ({"type": "int8"}, _integer(8)),
    "small": ({"type": "int16"}, _integer(16)),
    "count": ({"type": "int32"}, _integer(32)),
    "big": ({"type": "int64"}, _integer(64)),
    "ratio": ({"type": "float"}, lambda rng: rng.randint(-9999, 9999) * 2.0 ** rng.randint(-9, 30)),
    "mass": ({"type": "double"}, _double),
    "word": ({"type": "string"}, lambda rng: rng.choice(_WORDS)),
    "numeral": ({"type": "string"}, lambda rng: rng.choice(_NUMERALS)),
    "written": ({"type": "string"}, lambda rng: rng.choice(_DATES)),
    "blob": ({"type": "bytes"}, lambda rng: _base64(rng.randbytes(rng.randrange(4)))),
    "price": (
        logical("Decimal", scale="2"),
        lambda rng: _base64(rng.randbytes(rng.choice([1, 3, 10]))),
    ),
    "epoch": ({"type": "int64"}, _millis),
    "day": (logical("Date"), lambda rng: rng.randrange(30_000)),
    "clock": (logical("Time"), lambda rng: rng.randrange(DAY)),
    "moment": (logical("Timestamp"), _millis),
}


def _field(rng, name, depth):
    if name == "inner":
        schema = _struct(rng, depth + 1)
    elif name == "list":
        schema = {"type": "array", "items": _field(rng, rng.choice(list(SCALARS)), depth)}
    elif name == "lookup":
        values = _field(rng, rng.choice(list(SCALARS)), depth)
        schema = {"type": "map", "keys": _field(rng, "word", depth), "values": values}
    else:
        schema = dict(SCALARS[name][0])
        if rng.random() < 0.3:
            schema["default"] = SCALARS[name][1](rng)
    if rng.random() < 0.2:
        schema["doc"] = f"about {name}"
    return schema | {"field": name, "optional": rng.random() < 0.6}


def _struct(rng, depth=0):
    names = [name for name in [*SCALARS, "list"] if rng.random() < (0.3 if depth else 0.85)]
    names += ["inner"] * (depth < 2 and rng.random() < 0.8) + ["lookup"] * (rng.random() < 0.15)
    rng.shuffle(names)
    schema = {"type": "struct", "fields": [_field(rng, name, depth) for name in names]}
    extras = {"name": "shop.Order", "version": 3, "parameters": {"origin": "till"}}
    return schema | {name: extra for name, extra in extras.items() if rng.random() < 0.5}


def _payload(rng, schema):
    if schema["optional"] and rng.random() < 0.2:
        return None
    match schema["type"]:
        case "struct":
            return {field["field"]: _payload(rng, field) for field in schema["fields"]}
        case "array":
            return [_payload(rng, schema["items"]) for _ in range(rng.randrange(3))]
        case "map":
            return {"only": _payload(rng, schema["values"])} if rng.random() < 0.7 else {}
    return SCALARS[schema["field"]][1](rng)


def _timestamp(rng):
    return rng.randrange(1, 1_700_000_000_000)


def for_transforms(rng, count, enveloped):
    """Mostly objects, and some scalars, tombstones and malformed ones."""
    objects = [_field(rng, "inner", -1) for _ in range(4)]
    scalars = [_field(rng, name, 0) for name in ("epoch", rng.choice(["numeral", "mass", "list"]))]

    def column(schema, has_schema):
        if rng.random() < 0.08:
            return rng.choice([None, None, None, b'{"cut'])
        payload = _payload(rng, schema)
        if enveloped:
            return envelope(schema if has_schema else None, payload)
        return json.dumps(payload).encode()

    records = []
    for _ in range(count):
        shape = rng.choice(objects * 2 + scalars), rng.random() < 0.75
        headers = [(f"lane-{rng.randrange(LANES)}", b"")]
        for name in rng.choices(["trace", "Trace", "tag", "é"], k=rng.randrange(4)):
            headers.append((name, rng.choice([None, b"abc", b"12", b"true"])))
        record = {"key": column(*shape), "value": column(*shape), "headers": headers}
        records.append(record | {"timestamp": _timestamp(rng)})
    return records


def lone_fields(rng):
    """Each scalar alone in an object, so that no other field's fault hides it, in every lane."""
    records = []
    for name, (schema, make) in SCALARS.items():
        lone = {"type": "struct", "fields": [schema | {"field": name}]}
        listed = {"word": _WORDS, "numeral": _NUMERALS}.get(name)
        for value in listed or [make(rng) for _ in range(4)]:
            text = envelope(rng.choice([lone, lone, None]), {name: value})
            for lane in range(LANES):
                headers = [(f"lane-{lane}", b"")]
                records.append({"value": text, "headers": headers, "timestamp": _timestamp(rng)})
    return records


def for_converter(rng, count, make):
    """Each of key, value and headers is null or from `make`."""

    def column():
        return None if rng.random() < 0.15 else make(rng)

    def headers():
        # As JSON such a map is an array of pairs, in the order of Java's hash table.
        values = (column() for _ in range(rng.randrange(3)))
        return [(rng.choice("ab"), each) for each in values if not _PAIRS.search(each or b"")]

    return [
        {
            "key": column(),
            "value": column(),
            "headers": headers(),
            "timestamp": _timestamp(rng),
        }
        for _ in range(count)
    ]


def any_bytes(rng):
    return rng.randbytes(rng.randrange(20))


def text_in(charset):
    def make(rng):
        letters = rng.choices('az 09\0\n"\\éß€Ж日本😀', k=rng.randrange(8))
        return "".join(letters).encode(charset, "ignore")

    return make


def number(code):
    size = struct.calcsize(code)
    edges = [bytes(size), b"\xff" * size, b"\x80".ljust(size, b"\0"), b"\x01".rjust(size, b"\0")]

    def make(rng):
        if rng.random() < 0.1:
            return rng.randbytes(rng.choice([0, size - 1, size + 1]))
        return rng.choice(edges) if rng.random() < 0.4 else rng.randbytes(size)

    return make


def boolean(rng):
    return rng.choice([b"\0", b"\1"] * 9 + [b"", b"\2", b"\xff", b"\0\1"])


def plain_json(rng):
    if rng.random() < 0.15:
        odd = ["", " ", "007", "-0", "1E2", '{"a":1,"a":2}', "\ufeff[]", '"\\u00e9\\/"']
        bad = ["{", "[1,]", "NaN", "'a'", '"\\x"', '"\t"', "/**/1", "+1", "1.", "tru", "{a:1}"]
        return rng.choice(odd + bad).encode()
    payload = random_payload(rng, random_schema(rng))
    return json.dumps(
        payload, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])
    ).encode()


def simple_header(rng):
    texts = [
        "",
        "abc",
        "two words",
        "é😀",
        "true",
        "false",
        "null",
        '"quoted"',
        "1.5",
        "-0.25",
        "{",
    ]
    nested = ["[1,2]", "[]", '["a", "b"]', '{"a":1}', '{"a": "b", "c": "d"}', "[[1],[2]]"]
    return rng.choice([*texts, *nested, str(_integer(64)(rng)), str(_integer(16)(rng))]).encode()


def _damaged(rng, payload):
    """With a member missing, null or added."""
    if isinstance(payload, dict) and payload:
        name = rng.choice(list(payload))
        rest = {key: value for key, value in payload.items() if key != name}
        return rng.choice([rest, rest | {name: None}, rest | {name: _damaged(rng, payload[name])}])
    return None


def envelopes(rng):
    """A maker of envelopes that share a few schemas."""
    schemas = [random_schema(rng) for _ in range(12)] + [_field(rng, "inner", -1)]
    price = logical("Decimal", scale="2")
    odd = [
        *(b"", b"{}", b"[]", b"7", b'{"payload":1}', b'{"schema":null,"payload":1,"more":2}'),
        *(envelope(schema, 1) for schema in (None, {}, {"type": "int"}, {"type": "array"}, 5)),
        *(envelope(price, payload) for payload in (12.25, "", "?", True)),
        envelope({"type": "struct", "fields": [{"field": "a", "type": "int8"}]}, {"a": 1, "b": 2}),
        envelope(logical("Time"), DAY + 1),
    ]

    def make(rng):
        if rng.random() < 0.08:
            return rng.choice(odd)
        schema = rng.choice(schemas)
        payload = (_payload if schema is schemas[-1] else random_payload)(rng, schema)
        return envelope(schema, _damaged(rng, payload) if rng.random() < 0.1 else payload, rng)

    return make


def bare_payloads(rng):
    """A schema, and a maker of payloads for it."""
    schema = _field(rng, "inner", -1)

    def make(rng):
        payload = _payload(rng, schema)
        return json.dumps(_damaged(rng, payload) if rng.random() < 0.1 else payload).encode()

    return json.dumps(schema), make
