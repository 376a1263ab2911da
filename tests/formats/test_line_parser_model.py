"""Random records through the JSON and TSKV parsers, against a plain model of their rules."""

import json
import math
import random
import re
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.support.parsers import FIRST_OFFSET, parser_of, records_of, tables_of

FIELDS = {
    "k": ("int16", ["k"]),
    "u": ("uint32", ["u"]),
    "d": ("double", ["d"]),
    "b": ("boolean", ["b"]),
    "s": ("utf8", ["s"]),
    "a": ("any", ["a"]),
    "p": ("int16", ["o", "k"]),
}
LISTED = ",".join(
    f"{name}:{kind}{':key' * (name == 'k')}={'.'.join(path)}"
    for name, (kind, path) in FIELDS.items()
)
RANGES = {"int16": range(-(2**15), 2**15), "uint32": range(2**32)}
TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
ESCAPES = {"\\": "\\", "n": "\n", "r": "\r", "t": "\t", "=": "="}
ODD = [None, True, 0, -1, 1.5, 2**15, 2**32, 1e300, "", "7", "T", "x", [], {}, '{"k":3}', '"5"']


class Unparsed(Exception):
    pass


def some_text(rng):
    return "".join(rng.choices('ab \\\\"=nt\t\x01é😀{', k=rng.choice([0, 2, 5, 40])))


def some_object(rng):
    usual = {
        "k": rng.randint(-(2**15), 2**15),
        "u": rng.getrandbits(32),
        "d": rng.choice([rng.random(), round(rng.uniform(-99, 99), 2)]),
        "b": rng.random() < 0.5,
        "s": some_text(rng),
        "a": rng.choice(ODD),
        "o": rng.choice([{"k": 1, "z": []}, {}, '{"k": 2}']),
        "x" + some_text(rng): rng.choice(ODD),
    }
    pairs = [(k, rng.choice(ODD) if rng.random() < 0.05 else v) for k, v in usual.items()]
    return dict(rng.sample(pairs, rng.choice([0, 4, 7, 8, 8, 8])))


def some_line(rng, parser):
    members = some_object(rng)
    if parser == "json":
        line = json.dumps(members, ensure_ascii=False).encode()
    else:
        line = "\t".join(f"{name}={as_text(value)}" for name, value in members.items()).encode()
    if line and rng.random() < 0.1:
        at = rng.randrange(len(line))
        line = line[:at] + rng.choice([b"", b"\xff" + line[at:], b"\n" + line[at:]])
    return line


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def held(value, kind):
    try:
        inner = json.loads(value) if isinstance(value, str) else None
    except ValueError:
        return value
    return inner if isinstance(inner, kind) else value


def read_members(line, parser, unescape):
    try:
        text = line.decode()
        members = json.loads(text) if parser == "json" else None
    except ValueError:
        raise Unparsed from None
    if parser == "json":
        if not isinstance(members, dict):
            raise Unparsed
        return {k: held(v, str) if unescape else v for k, v in members.items()}
    members = dict(part.split("=", 1) for part in text.split("\t") if "=" in part)
    if not members:
        raise Unparsed
    for name, value in members.items():
        if unescape and re.fullmatch(r"([^\\]|\\[\\nrt=])*", value):
            members[name] = re.sub(r"\\(.)", lambda found: ESCAPES[found[1]], value)
    return members


def convert(value, kind):
    if kind == "any":
        return held(value, dict)
    text = as_text(value)
    if kind == "utf8":
        return text
    if kind == "boolean" and text.lower() in TRUTHS:
        return TRUTHS[text.lower()]
    if kind != "boolean" and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text):
        number = Decimal(text)
        if kind == "double" and math.isfinite(number):
            return float(number)
        if number == int(number) and int(number) in RANGES[kind]:
            return int(number)
    raise Unparsed


def model(line, parser, unescape):
    members, row = read_members(line, parser, unescape), {}
    for name, (kind, path) in FIELDS.items():
        value = members.get(path[0])
        for step in path[1:]:
            value = held(value, dict)
            if not isinstance(value, dict) and value not in (None, ""):
                raise Unparsed
            value = (value or {}).get(step)
        if parser == "tskv" and value == "" and kind not in ("utf8", "any"):
            value = None
        row[name] = None if value is None else convert(value, kind)
    if row["k"] is None:
        raise Unparsed
    return row | {"_rest": {k: v for k, v in members.items() if k == "p" or k not in FIELDS}}


@pytest.mark.parametrize("unescape", [False, True])
@pytest.mark.parametrize("name", ["json", "tskv"])
@pytest.mark.parametrize("seed", range(3))
def test_every_line_ends_up_where_the_model_says(seed, name, unescape):
    rng = random.Random(seed)
    values = [
        rng.choice([b"\n", b"\r\n", b"\n\n"]).join(some_line(rng, name) for _ in range(lines))
        for lines in rng.choices([0, 1, 1, 4], k=400)
    ]
    good, bad = {}, {}
    for offset, value in enumerate(values, FIRST_OFFSET):
        lines = filter(None, (line.removesuffix(b"\r") for line in value.split(b"\n")))
        for number, line in enumerate(lines, 1):
            try:
                if line.strip(b" \t\r"):
                    good[offset, number] = model(line, name, unescape)
            except Unparsed:
                bad[offset, number] = line
    assert min(len(good), len(bad)) > 50

    parser, records = parser_of(name, LISTED, rest=True, unescape=unescape), records_of(values)
    cuts = [records.start, *sorted(rng.sample(range(records.start, records.end), 20)), records.end]
    for start, end in pairwise(cuts):
        tables = tables_of(parser, records.between(start, end))
        for row in tables.get("t_unparsed", []):
            assert row["unparsed_row"] == bad.pop((row["_offset"], row["_idx"])), row
        for row in tables.get("t", []):
            row |= {column: json.loads(row[column] or "null") for column in ("a", "_rest")}
            expected = good.pop((row["_offset"], row["_idx"]))
            assert {column: row[column] for column in expected} == expected
    assert not good and not bad
