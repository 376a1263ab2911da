"""Single records whose results are written down, packed into few connectors."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from tests.differential.configs import KEEP_NULLS, STRING, chain, json_with
from tests.differential.sides import REFUSED, Case
from tests.support.envelopes import LOGICAL, envelope

#: The stage that rejects a record.
BAD_VALUE, BAD_HEADER, REJECTED = "VALUE_CONVERTER", "HEADER_CONVERTER", "TRANSFORMATION"
ACCEPTED = "the record is delivered"

ENVELOPES = json_with(STRING, KEEP_NULLS)


@dataclass(eq=False)
class Example:
    #: A value, or the arguments of `Producer.produce`.
    record: bytes | dict
    connect: object
    tailrace: object
    steps: tuple = ()
    converters: dict = field(default_factory=lambda: ENVELOPES)
    #: Picks what is compared. Of a dead letter, that is its stage if a text is expected.
    shows: object = lambda row: row["value"]
    #: A value that goes through the same steps first.
    after: bytes | None = None

    def seen_in(self, result, expected):
        assert result != REFUSED
        is_letter = "stage" in result
        return result["stage"] if is_letter and isinstance(expected, str) else self.shows(result)


@dataclass(eq=False)
class Config:
    """Whether a config is `REFUSED`, and if not, whether a simple struct is `ACCEPTED`."""

    config: dict
    connect: str
    tailrace: str

    def seen_in(self, result, _expected):
        return result if result == REFUSED else result.get("stage", ACCEPTED)


def pack(examples):
    """The case of each example, and the topic and offset of its record there."""
    groups, places = defaultdict(list), {}
    simple = {"differential-configs": [{"value": typed(struct(a="int8"), {"a": 1})}]}
    for example in examples:
        if isinstance(example, Config):
            case = Case(f"config-{len(places)}", ENVELOPES | example.config, simple)
            places[example] = case, (*simple, 0)
        else:
            groups[json.dumps(example.converters)].append(example)
    for number, group in enumerate(groups.values()):
        topic, records, steps, offsets = f"differential-examples-{number}", [], [], []
        for example in group:
            lane = f"lane-{len(records)}"
            steps += [(*step, "HasHeaderKey", {"name": lane}) for step in example.steps]
            for record in [example.after] * bool(example.after) + [example.record]:
                fields = record if isinstance(record, dict) else {"value": record}
                records.append(fields | {"headers": [(lane, None), *fields.get("headers", ())]})
            offsets.append(len(records) - 1)
        case = Case(f"examples-{number}", group[0].converters | chain(*steps), {topic: records})
        places |= {each: (case, (topic, at)) for each, at in zip(group, offsets, strict=True)}
    return places


def last_header(row):
    return row["headers"][-1][1]


def typed(schema, payload):
    """An envelope. The schema may be a type's name, and the payload JSON as bytes."""
    schema = {"type": schema} if isinstance(schema, str) else schema
    if isinstance(payload, bytes):
        return b'{"schema":%b,"payload":%b}' % (json.dumps(schema).encode(), payload)
    return envelope(schema, payload)


def schemaless(payload):
    return typed(None, payload)


def struct(**fields):
    schemas = ({"type": each} if isinstance(each, str) else each for each in fields.values())
    named = [schema | {"field": name} for name, schema in zip(fields, schemas, strict=True)]
    return {"type": "struct", "fields": named}


def logical(name, **parameters):
    kind = {"Decimal": "bytes", "Timestamp": "int64"}.get(name, "int32")
    schema = {"type": kind, "name": LOGICAL + name, "version": 1}
    return schema | ({"parameters": parameters} if parameters else {})
