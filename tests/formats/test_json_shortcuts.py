"""The quick ways through JSON give what the general ones would."""

import random

import pyarrow as pa
import pytest

from tailrace.formats.json import extract, members, to_arrow
from tailrace.formats.json.short_numbers import short_doubles, short_integers
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import Values


def column(*texts):
    return checked(pa.array(texts))


def test_short_numbers_are_read_exactly():
    rng = random.Random(1)
    whole = [str(rng.randint(-(10**n) + 1, 10**n - 1)) for n in range(1, 19) for _ in range(50)]
    assert short_integers(Values.of(column(*whole, "null"))).tolist() == [*map(int, whole), 0]
    texts = ["-0", "-0.0", *whole[: 15 * 50]]
    for _ in range(2000):
        digits, point = str(rng.randrange(10**14, 10**15)), rng.randint(1, 14)
        texts.append(f"{rng.choice(['', '-'])}{digits[:point]}.{digits[point:]}")
    doubles = short_doubles(Values.of(column(*texts))).tolist()
    assert list(map(repr, doubles)) == [repr(float(text)) for text in texts]


@pytest.mark.parametrize("text", ["9" * 19, "0." + "3" * 17, "1e2", '"1"', "true", "[1]"])
def test_any_other_value_is_left_to_the_general_reader(text):
    values = Values.of(column("1", text))
    assert short_integers(values) is None and short_doubles(values) is None


def test_what_routing_has_split_serves_its_own_column_and_goes_with_it():
    schema, before = pa.schema([("a", pa.int64())]), len(members._kept)
    routed, dropped = column('{"a":1}', '{"b":2,"a":3}'), column('{"a":4}')
    assert extract(routed, ["b"]).to_pylist() == [None, "2"]
    assert extract(dropped, ["a"]).to_pylist() == ["4"]
    del dropped
    assert to_arrow(routed[1:], schema).batch["a"].to_pylist() == [3]
    assert to_arrow(routed, schema).batch["a"].to_pylist() == [1, 3]
    assert len(members._kept) <= before
