"""Seeded Connect schemas with payloads, as Kafka's JsonConverter writes them."""

import base64
import json
import struct

LOGICAL = "org.apache.kafka.connect.data."

_TEXTS = ["", "a", 'q"\\', "é😀", "\n\0", "payload", '"payload":', "}]", "x" * 40]


def _integer(bits):
    def make(rng):
        most = 2 ** rng.choice([3, bits - 1])
        return rng.choice([-most, most - 1, rng.randrange(-most, most)])

    return make


def _double(rng):
    return rng.choice([0.0, 1.5, rng.uniform(-1e4, 1e4), rng.random() * 10 ** rng.randint(-99, 99)])


def _unscaled(rng):
    number = _integer(rng.choice([8, 64, 120]))(rng)
    size = (~number if number < 0 else number).bit_length() // 8 + 1
    return base64.b64encode(number.to_bytes(size, signed=True)).decode()


_SCALARS = {
    ("boolean", None): lambda rng: rng.random() < 0.5,
    **{(f"int{bits}", None): _integer(bits) for bits in (8, 16, 32, 64)},
    ("float", None): lambda rng: struct.unpack("e", struct.pack("e", rng.randint(-800, 800) / 8))[
        0
    ],
    ("double", None): _double,
    ("string", None): lambda rng: rng.choice(_TEXTS),
    ("bytes", None): lambda rng: base64.b64encode(rng.randbytes(rng.randrange(6))).decode(),
    ("bytes", f"{LOGICAL}Decimal"): _unscaled,
    ("int32", f"{LOGICAL}Date"): lambda rng: rng.randrange(-50_000, 50_000),
    ("int32", f"{LOGICAL}Time"): lambda rng: rng.randrange(86_400_000),
    ("int64", f"{LOGICAL}Timestamp"): _integer(44),
}


def random_schema(rng, depth=3):
    kind = rng.choice(["struct", "struct", "array", "map", None]) if depth else None
    if kind == "struct":
        names = rng.sample(_TEXTS[1:], rng.randrange(5))
        schema = {"fields": [{**random_schema(rng, depth - 1), "field": name} for name in names]}
    elif kind == "array":
        schema = {"items": random_schema(rng, depth - 1)}
    elif kind == "map":
        keys = {"type": rng.choice(["string", "string", "int16", "boolean"])}
        schema = {"keys": keys, "values": random_schema(rng, depth - 1)}
    else:
        kind, name = rng.choice(list(_SCALARS))
        schema = {"name": name, "parameters": {"scale": str(rng.randrange(9))}} if name else {}
    schema |= {"type": kind, "optional": rng.random() < 0.5}
    if (kind, schema.get("name")) in _SCALARS and rng.random() < 0.3:
        schema["default"] = _present(rng, schema)
    return schema


def random_payload(rng, schema):
    return None if schema.get("optional") and rng.random() < 0.25 else _present(rng, schema)


def _present(rng, schema):
    if schema["type"] == "struct":
        return {field["field"]: random_payload(rng, field) for field in schema["fields"]}
    if schema["type"] == "array":
        return [random_payload(rng, schema["items"]) for _ in range(rng.randrange(4))]
    if schema["type"] == "map":
        keys = [_present(rng, schema["keys"]) for _ in range(rng.randrange(4))]
        entries = {key: random_payload(rng, schema["values"]) for key in keys}
        return entries if schema["keys"]["type"] == "string" else list(map(list, entries.items()))
    return _SCALARS[schema["type"], schema.get("name")](rng)


def with_defaults(schema, value):
    if value is None:
        return schema.get("default")
    if schema["type"] == "struct":
        return {
            each["field"]: with_defaults(each, value[each["field"]]) for each in schema["fields"]
        }
    if schema["type"] == "array":
        return [with_defaults(schema["items"], element) for element in value]
    if schema["type"] != "map":
        return value
    if isinstance(value, dict):
        return {key: with_defaults(schema["values"], each) for key, each in value.items()}
    return [[key, with_defaults(schema["values"], each)] for key, each in value]


def envelope(schema, payload, rng=None):
    """With `rng`, in any of several spellings."""
    members = {"schema": schema, "payload": payload}
    if not rng:
        return json.dumps(members, separators=(",", ":")).encode()
    if rng.random() < 0.3:
        members = dict(reversed(members.items()))
    layout = rng.choice([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])
    return json.dumps(members, **layout).encode()
