"""The check agrees with Python's parser on damaged documents."""

import json
import random
import re

import pyarrow as pa

from tailrace.formats.json import extract
from tailrace.formats.json.syntax import ZEROS_STRIPPED, compact

SEEDS = [
    r'{"a":[1,-2.5e+3,0.1,true,false,null],"b":{"c":"x\n\u00e9\\","d":[]},"e":{}}',
    r' [ {"a" : "a string of more than sixteen \" bytes]}" } , [ [ 10 ] ] , "" ] ',
    '{"b":{"a":"}"},"a":{"a":[{}]}}',
    "-10.25E-7",
    "true",
    '"é"',
]
ALPHABET = '{}[]",:\\ \n\0\x1f-+.0019eEutfnlsé'
LEADING_ZEROS = re.compile(r'("(?:[^"\\]|\\.)*")|(?<![\d.])0+(?=\d)')


def mutate(rng, text):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *ALPHABET]) + text[at + rng.choice([0, 1, 1, 3, 99]) :]
    return text


def parse(text):
    try:
        return [json.loads(text)]
    except ValueError:
        return None


def test_damaged_documents():
    rng = random.Random(1)
    texts = [mutate(rng, rng.choice(SEEDS)) for _ in range(40_000)]
    values, verdicts, _ = compact(pa.array(texts))
    members = extract(values, ["a"]).to_pylist()
    accepted = 0
    for text, value, verdict, member in zip(
        texts, values.to_pylist(), verdicts, members, strict=True
    ):
        expected = parse(text) or parse(LEADING_ZEROS.sub(lambda found: found[1] or "", text))
        assert (verdict <= ZEROS_STRIPPED) == bool(expected or not text.strip(" \n")), text
        assert (value and parse(value)) == expected, text
        if expected:
            accepted += 1
            assert "\n" not in value
            wanted = expected[0].get("a") if isinstance(expected[0], dict) else None
            read = member if isinstance(wanted, str | None) else json.loads(member)
            assert read == wanted, text
    assert 2_000 < accepted < 38_000
