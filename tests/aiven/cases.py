"""The records and configs that both sinks are given."""

import json
import random

PARTITIONS = 2
RECORDS_PER_PARTITION = 60

_BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"
_STRING = "org.apache.kafka.connect.storage.StringConverter"
_JSON = "org.apache.kafka.connect.json.JsonConverter"

#: 2026-10-25 00:20 UTC. Berlin's clocks go back 40 minutes later.
_FIRST_MS = 1_792_887_600_000
_STEPS_MS = (0, 1, 120, 1000, 20 * 60_000, 3_600_000, 23 * 3_600_000, 70 * 86_400_000)
_WORDS = (
    "plain",
    "",
    'a "quote"',
    "back\\slash/",
    "tab\tand\nline",
    "\x01\x1f\x7f",
    "żółć € 🙂",
    "a,b",
)
_HEADERS = (b"text", b"1", b"-2.5", b"true", b"[1,2]", b"two words", b"")
_SCHEMA = {
    "type": "struct",
    "fields": [
        {"field": "n", "type": "int64"},
        {"field": "word", "type": "string", "optional": True},
        {"field": "blob", "type": "bytes"},
        {"field": "day", "type": "int32", "name": "org.apache.kafka.connect.data.Date"},
        {"field": "list", "type": "array", "items": {"type": "boolean"}},
    ],
}


def _json_value(rng):
    nested = {"word": rng.choice(_WORDS), "list": [rng.randrange(99) / 4, None, True]}
    whole = {"z": rng.getrandbits(62), "nested": nested, "a": rng.choice(_WORDS), "emoji": "🙂"}
    return rng.choice((whole, whole, whole, [nested], rng.choice(_WORDS), 7))


def _envelope(rng):
    payload = {
        "n": rng.getrandbits(62),
        "word": rng.choice((None, *_WORDS)),
        "blob": "AP8=",
        "day": rng.randrange(30_000),
        "list": [True] * rng.randrange(3),
    }
    return {"schema": _SCHEMA, "payload": payload}


#: By the name of a topic.
VALUES = {
    "binary": lambda rng: rng.randbytes(rng.choice((0, 1, 2, 40, 3000))),
    "text": lambda rng: " ".join(rng.choices(_WORDS, k=3)).encode(),
    "json": lambda rng: json.dumps(_json_value(rng), ensure_ascii=rng.random() < 0.5).encode(),
    "typed": lambda rng: json.dumps(_envelope(rng)).encode(),
}


def records(kind):
    """A key lives in one partition, and so does the null key."""
    rng = random.Random(kind)
    for partition in range(PARTITIONS):
        keys = [f"key-{partition}.{n}" for n in range(5)] + [(None, "żółć 1")[partition]]
        for _ in range(RECORDS_PER_PARTITION):
            yield {
                "partition": partition,
                "key": rng.choice(keys),
                "value": None if rng.random() < 0.15 else VALUES[kind](rng),
                "timestamp": _FIRST_MS + rng.choice(_STEPS_MS),
                "headers": [
                    (rng.choice("hé"), rng.choice(_HEADERS)) for _ in range(rng.randrange(3))
                ],
            }


_CONVERTERS = {
    "binary": {"key.converter": _BYTES, "value.converter": _BYTES, "header.converter": _BYTES},
    "text": {"key.converter": _STRING, "value.converter": _STRING},
    "json": {
        "key.converter": _STRING,
        "value.converter": _JSON,
        "value.converter.schemas.enable": "false",
    },
    "typed": {
        "key.converter": _STRING,
        "value.converter": _JSON,
        "value.converter.schemas.enable": "true",
    },
}
_KEYS = {
    "fields": "format.output.fields",
    "encoding": "format.output.fields.value.encoding",
    "envelope": "format.output.envelope",
    "compression": "file.compression.type",
    "template": "file.name.template",
    "most": "file.max.records",
    "time": "file.name.timestamp.source",
    "zone": "file.name.timestamp.timezone",
    "prefix": "aws.s3.prefix",
    "prefix_time": "timestamp.source",
    "prefix_zone": "timestamp.timezone",
    "key_converter": "key.converter",
}
_ALL = "key,value,offset,timestamp,headers"
_PLACE = "{{topic}}-{{partition}}-{{start_offset}}"
_HOUR = "/".join(f"{{{{timestamp:unit={unit}}}}}" for unit in ("yyyy", "MM", "dd", "HH")) + "/"


def _case(kind, output=None, **short):
    keys = {_KEYS.get(name, name): str(value) for name, value in short.items()}
    return kind, _CONVERTERS[kind] | ({"format.output.type": output} if output else {}) | keys


def _named(**short):
    return _case("text", "jsonl", fields="key,value,offset,timestamp", **short)


#: Each is the kind of its records, and its keys.
CASES = {
    "defaults": _case("binary"),
    "csv-all-fields": _case("binary", "csv", fields=_ALL, compression="none"),
    "csv-reordered": _case("binary", "csv", fields="timestamp,value,key", compression="snappy"),
    "csv-raw": _case("binary", "csv", fields="value", encoding="none", compression="zstd"),
    "csv-encoding-alone": _case("binary", "csv", encoding="none", compression="gzip"),
    "csv-string-keys": _case("binary", "csv", fields="key,offset", key_converter=_STRING),
    "csv-old-spellings": _case("binary", output_fields="key,value", output_compression="none"),
    "jsonl-text": _case("text", "jsonl", fields=_ALL, compression="gzip"),
    "jsonl-binary": _case("binary", "jsonl", fields=_ALL, compression="snappy"),
    "jsonl-json": _case("json", "jsonl", fields=_ALL, compression="zstd"),
    "jsonl-typed": _case("typed", "jsonl", fields="value,key", compression="none"),
    "jsonl-bare": _case("json", "jsonl", fields="value", envelope="false"),
    "jsonl-bare-key": _case("text", "jsonl", fields="key", envelope="false"),
    "json-text": _case("text", "json", fields=_ALL, compression="none"),
    "json-binary": _case("binary", "json", compression="zstd"),
    "json-json": _case("json", "json", fields="offset,value", compression="snappy"),
    "json-bare": _case("typed", "json", fields="value", envelope="false", compression="gzip"),
    "json-capped": _case("text", "json", most=1),
    "padding": _named(
        template="{{topic}}/{{ partition:padding=true }}/{{start_offset:padding=true}}"
    ),
    "capped": _named(most=7, compression="zstd"),
    "wall-clock": _named(template="{{timestamp:unit=YYYY}}/" + _PLACE),
    "event-time": _named(template=_HOUR + _PLACE, time="event"),
    "event-time-berlin": _named(template=_HOUR + _PLACE, time="EVENT", zone="Europe/Berlin"),
    "event-time-offset": _named(template=_HOUR + _PLACE, time="event", zone="+05:45"),
    "event-time-capped": _named(template="{{timestamp:unit=MM}}/" + _PLACE, time="event", most=3),
    "prefix": _named(prefix="raw/"),
    "prefix-variables": _named(
        prefix="{{topic}}/{{partition}}/{{start_offset:padding=true}}/",
        compression="snappy",
        most=25,
    ),
    "prefix-event-time": _named(prefix=_HOUR, prefix_time="event", prefix_zone="-08:00", most=9),
    "latest": _named(template="{{key}}"),
    "latest-in-folders": _named(template="{{topic}}/{{partition}}/{{key}}.json", most=1),
    "latest-json": _case("typed", "json", template="k-{{key}}", compression="none"),
    "latest-csv": _case("binary", "csv", template="{{key}}", key_converter=_STRING),
    "by-key": _named(template="{{key}}/" + _PLACE),
    "by-key-capped": _named(template="{{key}}/" + _PLACE, most=4),
    "by-key-event-time": _named(template="{{key}}/{{timestamp:unit=MM}}/" + _PLACE, time="event"),
}
