"""Each of Debezium's types as a column, with its schema in the record and in a registry."""

import base64
import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.core.changes import meaning_of
from tailrace.core.schemas import JSON
from tests.support.debezium import ID, Stream, field

LOCAL, INSTANT, TIME = pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.time64("us")
MOMENT = datetime(2024, 2, 29, 1, 2, 3, 456000)
MILLIS = 1_709_168_523_456
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
MARK = "__debezium_unavailable_value"


def b64(data):
    return base64.b64encode(data).decode()


def unscaled(number):
    return b64(number.to_bytes(number.bit_length() // 8 + 1, signed=True))


def of(kind, logical=None, **more):
    return field("x", kind, logical, **more)


def decimal(scale, precision=None):
    stated = {"connect.decimal.precision": str(precision)} if precision else {}
    return of("bytes", "Decimal", parameters={"scale": str(scale), **stated})


def array(item):
    return of("array", items=item)


VARIABLE = of(
    "struct",
    "data.VariableScaleDecimal",
    fields=[field("scale", "int32", optional=False), field("value", "bytes", optional=False)],
)


@pytest.fixture
def parse(debezium):
    """The changes for updates that set `x` to each value."""

    def parse(schema, *values, **keys):
        stream = Stream(ID, schema, write=debezium.write)
        for number, value in enumerate(values):
            stream.change("u", {"id": number, "x": value})
        return debezium.parse(stream, **keys)

    return parse


TYPES = [
    (of("boolean"), True, pa.bool_(), True),
    (of("int16"), -(2**15), pa.int16(), -(2**15)),
    (of("int64"), 2**63 - 1, pa.int64(), 2**63 - 1),
    (of("float"), 0.5, pa.float32(), 0.5),
    (of("double"), "-Infinity", pa.float64(), float("-inf")),
    (of("string"), "żółw\0", pa.string(), "żółw\0"),
    (of("string"), "0000-00-00", pa.string(), "0000-00-00"),
    (of("bytes"), "AP8=", pa.binary(), b"\0\xff"),
    (decimal(2, 10), "AxY=", pa.decimal128(10, 2), Decimal("7.90")),
    (decimal(2, 10), 7.9, pa.decimal128(10, 2), Decimal("7.90")),
    (decimal(2), "/Oo=", "decimal", "-7.90"),
    (decimal(5, 60), unscaled(10**59 + 1), "decimal", f"{10**54}.00001"),
    (decimal(-2, 5), unscaled(12), "decimal", "1200"),
    (VARIABLE, {"scale": 20, "value": "/w=="}, "decimal", "-0.00000000000000000001"),
    (of("int32", "time.Date"), -1, pa.date32(), date(1969, 12, 31)),
    (of("int32", "Date"), 2_932_896, pa.date32(), date(9999, 12, 31)),
    # One number, so that only the name can tell the unit.
    (of("int64", "time.Timestamp"), MILLIS, LOCAL, MOMENT),
    (of("int64", "Timestamp"), MILLIS, LOCAL, MOMENT),
    (of("int64", "time.MicroTimestamp"), MILLIS, LOCAL, datetime(1970, 1, 20, 18, 46, 8, 523456)),
    (of("int64", "time.NanoTimestamp"), MILLIS, LOCAL, datetime(1970, 1, 1, 0, 28, 29, 168523)),
    (of("int64", "time.Timestamp"), -62_135_596_800_000, LOCAL, datetime.min),
    (of("int32", "time.Time"), 5000, TIME, time(0, 0, 5)),
    (of("int32", "Time"), 5000, TIME, time(0, 0, 5)),
    (of("int64", "time.MicroTime"), 5000, TIME, time(0, 0, 0, 5000)),
    (of("int64", "time.NanoTime"), 5000, TIME, time(0, 0, 0, 5)),
    (
        of("string", "time.ZonedTimestamp"),
        "2024-02-29T06:32:03.456+05:30",
        INSTANT,
        MOMENT.replace(tzinfo=UTC),
    ),
    (of("string", "time.IsoTimestamp"), "2024-02-29T01:02:03.456Z", LOCAL, MOMENT),
    (of("string", "time.IsoDate"), "2024-02-29Z", pa.date32(), MOMENT.date()),
    (of("string", "time.IsoTime"), "01:02:03.456Z", TIME, MOMENT.time()),
    (of("string", "time.ZonedTime"), "01:02:03Z", "timetz", "01:02:03Z"),
    (of("string", "time.Interval"), "P1Y2M3DT4H5M6.7S", "interval", "P1Y2M3DT4H5M6.7S"),
    (of("int64", "time.MicroDuration"), -1_500_000, "interval", "PT-1.500000S"),
    (of("int64", "time.NanoDuration"), 1, "interval", "PT0.000000001S"),
    (of("int32", "time.Year"), 2024, pa.int32(), 2024),
    (of("string", "data.Json"), '{"a": 1.10}', JSON, '{"a":1.10}'),
    (of("string", "data.Uuid"), UUID, "uuid", UUID),
    (of("string", "data.Xml"), "<a/>", "xml", "<a/>"),
    (of("string", "data.Enum"), "glad", pa.string(), "glad"),
    (of("bytes", "data.Bits"), "BQ==", pa.binary(), b"\5"),
    (of("struct", fields=[field("x", "double")]), {"x": 1.5}, JSON, '{"x":1.5}'),
    (of("map", keys=of("string"), values=of("string")), {"k": None}, JSON, '{"k":null}'),
    (array(of("int32", "time.Date")), [0, None], pa.list_(pa.date32()), [date(1970, 1, 1), None]),
    (array(array(of("int32"))), [[1], []], JSON, "[[1],[]]"),
]


def test_every_type(parse):
    for schema, wire, kind, value in TYPES:
        [changes] = parse(schema, wire, None)
        column = changes.table.schema.field("x")
        assert (meaning_of(column) or column.type) == kind, schema
        assert changes.rows["x"].to_pylist() == [value, None], schema


def test_a_value_that_its_column_cannot_hold_is_set_aside_alone(parse):
    for schema, wire in [
        (of("int16"), 2**15),
        (of("int32"), "1"),
        (of("bytes"), "no base64"),
        (decimal(2, 3), unscaled(1000)),
        (decimal(2, 10), 7.901),
        (VARIABLE, {"scale": 2**30, "value": "AQ=="}),
        (of("int64", "time.MicroTime"), 86_400_000_000),
        (of("int64", "time.MicroTime"), -1),
        (of("string", "time.ZonedTimestamp"), "0000-00-00 00:00:00"),
        (of("string", "time.IsoDate"), "0000-00-00"),
        (of("int32", "time.Date"), "0000-00-00"),
        (of("string", "data.Json"), "{"),
        (array(of("string", "data.Json")), ["1", ""]),
    ]:
        good, bad = parse(schema, None, wire, None)
        assert good.rows["id"].to_pylist() == [0, 2], schema
        assert (bad.table.name, bad.versions.tolist()) == ("t_unparsed", [11]), schema


def test_infinities_become_the_ends_of_their_type(parse):
    for schema, wires, bits in [
        (of("int64", "time.MicroTimestamp"), (9223372036825200000, -9223372036832400000), 64),
        (of("int64", "time.Timestamp"), (9223372036825200000, -9223372036832400000), 64),
        (of("string", "time.ZonedTimestamp"), ("infinity", "-infinity"), 64),
        (of("int32", "time.Date"), (-2147472692, -2147472691), 32),
    ]:
        [changes] = parse(schema, *wires)
        ends = [2 ** (bits - 1) - 1, -(2 ** (bits - 1))]
        assert changes.rows["x"].view(f"int{bits}").to_pylist() == ends, schema


def test_nanoseconds_are_cut_with_one_warning_or_refused(parse, caplog):
    for schema, wires in [
        (of("int64", "time.NanoTimestamp"), (1000, 1001)),
        (
            of("string", "time.ZonedTimestamp"),
            [f"1970-01-01T00:00:00.00000100{n}Z" for n in (0, 1)],
        ),
    ]:
        caplog.clear()
        [changes] = parse(schema, *wires)
        assert changes.rows["x"].view(pa.int64()).to_pylist() == [1, 1]
        assert caplog.text.count("cut to microseconds") == 1
        _, bad = parse(schema, *wires, nanoseconds="reject")
        assert bad.rows["reason"].to_pylist() == ["column x: the time is finer than a microsecond"]


def test_every_form_of_the_placeholder_keeps_the_stored_value(parse):
    codes, as_bytes = list(MARK.encode()), b64(MARK.encode())
    for schema, mark, value in [
        (of("string"), MARK, f"{MARK}!"),
        (of("string"), MARK.encode().hex(), "00"),
        (of("string", "data.Json"), MARK, json.dumps(MARK)),
        (of("string", "data.Json"), json.dumps({MARK: MARK}, separators=",:"), "{}"),
        (of("bytes"), as_bytes, "AA=="),
        (array(of("string")), [MARK], [MARK, "more"]),
        (array(of("bytes")), [as_bytes], []),
        (array(of("int32")), codes, codes[::-1]),
        (array(of("int64")), codes, codes[1:]),
        (array(of("string", "data.Uuid")), ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], [UUID]),
        (of("map", keys=of("string"), values=of("string")), {MARK: MARK}, {"a": "b"}),
    ]:
        [changes] = parse(schema, value, mark, None)
        assert changes.kept["x"].tolist() == [False, True, False], schema
        assert changes.rows["x"].is_null().to_pylist() == [False, True, True], schema
    [changes] = parse(of("string"), "?", MARK, unavailable_value_placeholder="hex:3f")
    assert changes.kept["x"].tolist() == [True, False]


def test_a_default_is_for_an_absent_field_and_not_for_null(debezium):
    stream = Stream(ID, of("int32", default=7), write=debezium.write)
    [changes] = debezium.parse(stream.change("c", {"id": 1, "x": None}).change("c", {"id": 2}))
    assert changes.rows["x"].to_pylist() == [None, 7]


def test_random_decimals_are_exact(parse):
    rng = random.Random(1)
    numbers = [rng.randrange(-(10**size) + 1, 10**size) for size in range(1, 39) for _ in range(8)]
    numbers += [sign * 2**bit + step for sign in (1, -1) for bit in (7, 63, 64) for step in (-1, 0)]
    for scale in (0, 9, 38):
        [changes] = parse(decimal(scale, 38), *map(unscaled, numbers))
        assert changes.rows["x"].to_pylist() == [Decimal(f"{n}e-{scale}") for n in numbers]
    pairs = [(number ** rng.choice((1, 3)), rng.randrange(-5, 45)) for number in numbers]
    [changes] = parse(VARIABLE, *({"scale": s, "value": unscaled(n)} for n, s in pairs))
    assert changes.rows["x"].to_pylist() == [f"{Decimal(f'{n}e{-s}'):f}" for n, s in pairs]


def test_random_instants_agree_as_text_and_as_counts(parse):
    rng, epoch, micro = random.Random(2), datetime(1970, 1, 1), timedelta(microseconds=1)
    span = (datetime.max - datetime.min) // micro
    moments = [datetime.min + rng.randrange(span) * micro for _ in range(300)]
    [counted] = parse(of("int64", "time.MicroTimestamp"), *((m - epoch) // micro for m in moments))
    [written] = parse(of("string", "time.IsoTimestamp"), *(f"{m.isoformat()}Z" for m in moments))
    assert counted.rows["x"].to_pylist() == written.rows["x"].to_pylist() == moments
