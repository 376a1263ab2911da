"""The seeded cases, on which both sides must agree."""

import json
import random

from tests.differential import records
from tests.differential.configs import (
    BYTES,
    JSON,
    KEEP_NULLS,
    NO_SCHEMAS,
    SIMPLE,
    STRING,
    chain,
    converter,
    json_with,
)
from tests.differential.records import LANES, SCALARS
from tests.differential.sides import Case

_FIELDS = [*SCALARS, "inner", "list", "lookup", "absent"]
_TYPES = ["int8", "int16", "int32", "int64", "float32", "float64", "boolean", "string"]
_NUMBERS = {"Short": "h", "Integer": "i", "Long": "q", "Float": "f", "Double": "d"}
_CHARSETS = {
    "UTF-8": "utf-8",
    "ISO-8859-1": "latin-1",
    "windows-1252": "cp1252",
    "UTF-16": "utf-16-be",
    "UTF-16LE": "utf-16-le",
    "Shift_JIS": "shift_jis",
}
_REGEXES = [
    *(r"(.*)\.(.*)", r"differential-(?<kind>\w++)\.(eu)", r"(?i)(DIFF).*?(\p{Lower}{2})"),
    *(r"(\Qdifferential-\E)([a-z&&[^u]]+\.[^u]u)", r"(.*?)(s?)", r"(orders)(.)"),
]
_REPLACEMENTS = ["x", "7", "300", "-1.25", "1e3", "+5", "true"]
_LITERALS = ["1", "-300", "1.5", "x", "true", "null", "", "[1,2]", '{"a":1}', "2020-01-02", "007"]


def _some(rng, names, most=3):
    return rng.sample(names, rng.randint(1, most))


def _path(rng):
    name = rng.choice(_FIELDS)
    return rng.choice([name, f"`{name}`", f"inner.{name}", f"inner.`inner`.{name}"])


def _date_pattern(rng):
    letters = rng.choices("GyYMLwWDdFEuaHkKhmsSzZX", k=rng.randint(1, 6))
    return "".join(letter * rng.randint(1, 3) + rng.choice("-_.") for letter in letters)


def _cast(rng):
    if rng.random() < 0.2:
        return {"spec": rng.choice(_TYPES)}
    return {"spec": ",".join(f"{name}:{rng.choice(_TYPES)}" for name in _some(rng, _FIELDS))}


def _extract_field(rng):
    if rng.random() < 0.5:
        return {"field": rng.choice([*_FIELDS, "inner", "inner"])}
    return {"field": _path(rng), "field.syntax.version": "V2"}


def _header_from(rng):
    fields = _some(rng, [*SCALARS, "absent"])
    return {
        "fields": ",".join(fields),
        "headers": ",".join(rng.choices(["trace", "from"], k=len(fields))),
        "operation": rng.choice(["move", "copy"]),
    }


def _insert_field(rng):
    settings = {
        f"{what}.field": rng.choice([what] * 9 + ["word"])
        + rng.choice(["", "?"] if what == "timestamp" else ["", "?", "!"])
        for what in _some(rng, ["topic", "partition", "offset", "timestamp", "static"], 5)
    }
    return settings | {"static.value": rng.choice(["", "fixed"])}


def _mask_field(rng):
    fields = _some(rng, [name for name in _FIELDS if name != "price"])
    replacement = rng.choice([{}, {"replacement": rng.choice(_REPLACEMENTS)}])
    return {"fields": ",".join(fields), **replacement}


def _replace_field(rng):
    names = rng.sample(_FIELDS, 12)
    options = {
        "exclude": ",".join(names[:2]),
        "include": ",".join(names[1:]),
        "renames": f"{names[2]}:new{rng.randrange(10**6)}, tiny:small,small:tiny",
    }
    if {"tiny", "small"} & {*names[:3]} or not {"tiny", "small"} <= {*names}:
        options["renames"] = options["renames"].partition(",")[0]
    return {key: options[key] for key in _some(rng, list(options))}


def _set_schema_metadata(rng):
    options = {"schema.name": "shop.Sale", "schema.version": str(rng.randrange(9))}
    return {key: options[key] for key in _some(rng, list(options), 2)}


def _timestamp_converter(rng):
    field = rng.choice(["", "epoch", "epoch", "written", "day", "clock", "moment", "count"])
    readable = rng.choice(["yyyy-MM-dd", "yyyy-MM-dd'T'HH:mm:ss.SSSX", "yyyyMMdd"])
    return {
        "field": field,
        "target.type": rng.choice(["string", "string", "unix", "Date", "Time", "Timestamp"]),
        "format": readable if field in ("", "written") else _date_pattern(rng),
        "unix.precision": rng.choice(["seconds", "milliseconds", "microseconds", "nanoseconds"]),
    }


def _value_to_key(rng):
    if rng.random() < 0.5:
        return {"fields": ",".join(_some(rng, _FIELDS))}
    return {"fields": ",".join(sorted({_path(rng), _path(rng)})), "field.syntax.version": "V2"}


def _with_defaults_or_not(make):
    return lambda rng: make(rng) | rng.choice([{}, KEEP_NULLS])


_OF_KEYS_OR_VALUES = {
    "Cast": _with_defaults_or_not(_cast),
    "ExtractField": _with_defaults_or_not(_extract_field),
    "Flatten": lambda rng: rng.choice([{}, {"delimiter": "_"}, {"delimiter": ""}]),
    "HeaderFrom": _with_defaults_or_not(_header_from),
    "HoistField": lambda rng: {"field": rng.choice(["inner", "a.b"])},
    "InsertField": _with_defaults_or_not(_insert_field),
    "MaskField": _with_defaults_or_not(_mask_field),
    "ReplaceField": _with_defaults_or_not(_replace_field),
    "SetSchemaMetadata": _with_defaults_or_not(_set_schema_metadata),
    "TimestampConverter": _with_defaults_or_not(_timestamp_converter),
}
_TRANSFORMS = {
    **{f"{n}${side}": make for n, make in _OF_KEYS_OR_VALUES.items() for side in ("Key", "Value")},
    "ValueToKey": _with_defaults_or_not(_value_to_key),
    "RegexRouter": lambda rng: {
        "regex": rng.choice(_REGEXES),
        "replacement": rng.choice(["fixed", "$2-$1", "<$0>", r"\$1_$10"]),
    },
    "TimestampRouter": lambda rng: rng.choice(
        [{}, {"topic.format": "${timestamp}/${topic}", "timestamp.format": _date_pattern(rng)}]
    ),
    "InsertHeader": lambda rng: {"header": "tag", "value.literal": rng.choice(_LITERALS)},
    "DropHeaders": lambda rng: {"headers": ",".join(_some(rng, ["trace", "tag", "é", "none"]))},
    "Filter": lambda rng: {},
}
_PREDICATES = {
    "HasHeaderKey": lambda rng: {"name": rng.choice(["trace", "tag", "é"])},
    "RecordIsTombstone": lambda rng: {},
    "TopicNameMatches": lambda rng: {"pattern": rng.choice(_REGEXES)},
}


def _converter_cases(rng, count):
    def case(name, config, make):
        topic = {f"differential-{name}": records.for_converter(rng, count, make)}
        return Case(name, config, topic)

    yield case("bytes", converter(BYTES), records.any_bytes)
    for charset in ["UTF-8", *rng.sample(list(_CHARSETS)[1:], 2)]:
        config = converter(STRING, {"converter.encoding": charset})
        yield case(f"string-{charset}", config, records.text_in(_CHARSETS[charset]))
    for name, code in _NUMBERS.items():
        yield case(name, converter(f"converters.{name}Converter"), records.number(code))
    yield case("Boolean", converter("converters.BooleanConverter"), records.boolean)
    headers_only = converter(BYTES) | converter(SIMPLE, (), ["header"])
    yield case("simple-header", headers_only, records.simple_header)
    yield case("json-plain", converter(JSON, NO_SCHEMAS), records.plain_json)
    yield case("json-envelopes", converter(JSON), records.envelopes(rng))
    yield case("json-nulls-kept", converter(JSON, KEEP_NULLS), records.envelopes(rng))
    schema, make = records.bare_payloads(rng)
    yield case("json-schema-content", converter(JSON, {"schema.content": schema}), make)


def _in_lanes(name, configs):
    """Each record meets at most one of several configs of the transform."""
    lanes = enumerate(configs)
    return chain(*((name, each, "HasHeaderKey", {"name": f"lane-{n}"}) for n, each in lanes))


def _cases_of_every_type(rng):
    topics = {"differential-lone": records.lone_fields(rng)}
    casts = [{"spec": ",".join(f"{name}:{kind}" for name in SCALARS)} for kind in _TYPES]
    yield Case("every-cast", json_with(STRING) | _in_lanes("Cast$Value", casts), topics)
    plain = {"fields": ",".join(name for name in SCALARS if name != "price")}
    masks = [plain, *(plain | {"replacement": text} for text in _REPLACEMENTS)]
    yield Case("every-mask", json_with(STRING) | _in_lanes("MaskField$Value", masks), topics)


def _meets_a_listed_difference(steps):
    """Whether a time without a schema, or a whole logical value, may meet what differs on it."""
    has_times = is_extracted = False
    for name, settings, *_ in steps:
        if has_times and name.startswith(("Flatten", "HeaderFrom", "Cast")):
            return True
        if is_extracted and settings.get("spec") in _TYPES:
            return True
        has_times |= settings.get("target.type") in ("Date", "Time", "Timestamp")
        is_extracted |= name.startswith("ExtractField")
    return False


def _chained(rng, first_predicate):
    steps = []
    side = rng.choice(["$Key", "$Value"])
    names = [name for name in _TRANSFORMS if name.endswith(side) or "$" not in name]
    for name in rng.sample(names, rng.randint(2, 5)):
        step = name, _TRANSFORMS[name](rng)
        if not steps or name == "Filter" or rng.random() < 0.4:
            predicate = rng.choice(list(_PREDICATES)) if steps else first_predicate
            step[1]["negate"] = json.dumps(rng.random() < 0.5)
            step += predicate, _PREDICATES[predicate](rng)
        steps.append(step)
    return _chained(rng, first_predicate) if _meets_a_listed_difference(steps) else steps


def cases(seed, scale):
    rng = random.Random(seed)
    yield from _converter_cases(rng, 80 * scale)
    yield from _cases_of_every_type(rng)
    enveloped = {
        "differential-orders.eu": records.for_transforms(rng, 220, enveloped=True),
        "differential-users.us": records.for_transforms(rng, 20, enveloped=True),
    }
    plain = {"differential-plain.eu": records.for_transforms(rng, 100, enveloped=False)}
    for turn in range(scale):
        for name in _TRANSFORMS:
            configs = [_TRANSFORMS[name](rng) for _ in range(2 if name == "Filter" else LANES)]
            config = json_with(rng.choice([STRING, SIMPLE]), KEEP_NULLS) | _in_lanes(name, configs)
            yield Case(f"{name.replace('$', '-')}-{turn}", config, enveloped)
    for number in range(30 * scale):
        settings, topics = rng.choice(
            [({}, enveloped), (KEEP_NULLS, enveloped), (NO_SCHEMAS, plain)]
        )
        steps = _chained(rng, list(_PREDICATES)[number % len(_PREDICATES)])
        config = json_with(rng.choice([STRING, SIMPLE]), settings) | chain(*steps)
        yield Case(f"chain-{number}", config, topics)
