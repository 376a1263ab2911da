"""Seeded chains of transforms on JSON, against a model made of dicts."""

import json
import random

import pytest

from tailrace.core.columns import Data
from tests.support.transforms import parsed, part_of, schemaless, tolerating

NAMES = ["a", "b", "a.b", 'q"\\', "é"]


class Refused(Exception):
    pass


def random_value(rng, depth=0):
    """JSON text, in which names repeat and have several spellings."""
    if rng.random() < (0.9, 0.3, 0.3, 0)[depth]:
        names = [json.dumps(name, ensure_ascii=rng.random() < 0.5) for name in NAMES]
        chosen = rng.choices(names, k=rng.randrange(6))
        return "{" + ",".join(f"{name}:{random_value(rng, depth + 1)}" for name in chosen) + "}"
    return rng.choice(["null", "true", "-3", "2.5", '"},\\""', '""', '[{"a":1}]', "9" * 25])


def flattened(value, prefix=""):
    for name, member in value.items():
        path = f"{prefix}_{name}" if prefix else name
        yield from flattened(member, path) if isinstance(member, dict) else [(path, member)]


def renamed(value, dropped, old, new):
    kept = {name: member for name, member in value.items() if name not in (dropped, old)}
    return kept | ({new: value[old]} if old in value and old != dropped else {})


def as_string(value):
    if isinstance(value, dict | list):
        raise Refused
    return value if value is None or isinstance(value, str) else json.dumps(value)


def of_objects(edit, *, nulls=True):
    def model(value):
        if value is None and nulls:
            return None
        if not isinstance(value, dict):
            raise Refused
        return edit(value)

    return model


def random_step(rng):
    name, old, new = rng.choices(NAMES, k=3)
    steps = [
        ("HoistField", {"field": name}, lambda value: {name: value}),
        ("ExtractField", {"field": name}, of_objects(lambda value: value.get(name))),
        ("Flatten", {"delimiter": "_"}, of_objects(lambda value: dict(flattened(value)))),
        (
            "InsertField",
            {"static.field": name, "static.value": old},
            of_objects(lambda value: value | {name: old}),
        ),
        (
            "ReplaceField",
            {"exclude": name, "renames": f"{old}:{new}"},
            of_objects(lambda value: renamed(value, name, old, new)),
        ),
        (
            "ReplaceField",
            {"include": f"{old},{new}"},
            of_objects(lambda value: {key: value[key] for key in value.keys() & {old, new}}),
        ),
        (
            "MaskField",
            {"fields": name},
            of_objects(lambda value: value | {name: type(value.get(name))()}, nulls=False),
        ),
        (
            "Cast",
            {"spec": f"{name}:string"},
            of_objects(lambda value: value | {name: as_string(value.get(name))}),
        ),
    ]
    return rng.choice(steps)


@pytest.mark.parametrize("seed", range(5))
def test_chains_agree_with_the_model(seed):
    rng = random.Random(seed)
    for _ in range(80):
        texts = [random_value(rng) for _ in range(20)]
        steps = [random_step(rng) for _ in range(rng.randint(1, 5))]
        expected = {}
        for row, value in enumerate(map(json.loads, texts)):
            try:
                for _, _, model in steps:
                    value = model(value)
            except Refused:
                continue
            expected[row] = json.dumps(value, sort_keys=True)

        chain = [step[:2] for step in steps]
        part = part_of(Data(schemaless("{}", *texts).array[1:]))
        parts, reasons = tolerating(chain, part)
        found = {
            row: json.dumps(value, sort_keys=True)
            for part in parts
            for row, value in zip(part.rows.tolist(), parsed(part.value), strict=True)
        }
        assert found == expected, chain
        assert len(reasons) == len(texts) - len(expected)
