"""From files as people save them to values, with no Kafka."""

import csv
import io
import json
import random
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from tailrace.core.errors import Fatal
from tailrace.formats.publish import inputs
from tailrace.formats.publish.encoder import Encoder
from tailrace.formats.publish.settings import RecordSettings

CLEAN = "id,name\n1,Zoë\n2,b\n"


def encoded(data, form="csv", keys=(), **options):
    settings = RecordSettings.parse(dict(keys))[0]
    if isinstance(data, pa.Table):
        blocks = inputs.table_blocks(data.to_batches())
    else:
        data = data.encode() if isinstance(data, str) else data
        blocks = inputs.stream_blocks(io.BytesIO(data), form, settings)
    encode, values, failures = Encoder(settings, "t", **options), [], []
    for block in blocks:
        pieces, failed = encode(block)
        values += [value.decode() for each in pieces for value in each.records.value.to_pylist()]
        failures += failed
    return values, sorted(failures)


@pytest.mark.parametrize(
    ("saved", "keys"),
    [
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (CLEAN.replace("\n", "\r").rstrip(), {}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", ", "), {}),
        ('\n"id","name",,\n"1","Zoë",,\n,,,\n\n2,b,,\n', {}),
        (CLEAN.encode("cp1252"), {"input.encoding": "cp1252"}),
        ("Orders of May,\n\n" + CLEAN, {"input.header.line": "2"}),
    ],
)
def test_csv_as_spreadsheets_save_it_reads_as_clean_csv(saved, keys):
    assert encoded(saved, keys=keys) == (['{"id":"1","name":"Zoë"}', '{"id":"2","name":"b"}'], [])


@pytest.mark.parametrize(
    ("saved", "form", "words"),
    [
        (CLEAN.encode("cp1252"), "csv", "set input.encoding"),
        ("Orders of May,\n" + CLEAN, "csv", "set input.header.line"),
        ("a,b;c\n", "csv", "set input.delimiter"),
        ("a,a\n1,2\n", "csv", "twice"),
        ('a,b\n1,"open\n2,3\n', "csv", "never closed"),
        ('[\n{"a": 1},\n{"a": 2}\n]\n', "jsonl", "jq -c '.[]'"),
        ('{"a": NaN}\n', "jsonl", "JSON"),
        (CLEAN, "parquet", "cannot be read as Parquet"),
        (CLEAN, "avro", "cannot be read as Avro"),
    ],
)
def test_input_that_is_in_doubt_is_refused_with_its_cause(saved, form, words):
    try:
        reason = encoded(saved, form)[1][0].reason
    except Fatal as error:
        reason = str(error)
    assert words in reason


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("int", "-2147483648", ["2147483648", "0xFFFFFFFF", "1.5", "1,000", "N/A"]),
        ("long", "9223372036854775807", ["9223372036854775808", "1.23457E+18"]),
        ("double", "0.1", ["9007199254740993", "1e999", "1e-999", "NaN", "1,5"]),
        ("decimal(4,2)", "99.99", ["100", "0.001", "1e2", "9" * 80, "1e-99"]),
        ("boolean", "true", ["yes", "2"]),
        ("date", "2026-01-31", ["2026-02-30", "01/02/2026"]),
        (
            "timestamp",
            "2026-01-31T12:00:00.000001Z",
            ["2026-01-31 12:00:00", "2026-01-31T12:00:00.0000001Z"],
        ),
    ],
)
def test_no_value_wraps_rounds_or_turns_null(kind, good, bad):
    text = "v\n" + "".join(f'"{cell}"\n' for cell in (good, *bad))
    values, failures = encoded(text, keys={"input.types": f"v:{kind}", "format": "csv"})
    assert values == [good]
    assert [line for line, _ in failures] == [*range(3, 3 + len(bad))]


def test_arrows_widest_values_stay_exact():
    columns = {
        "u": pa.array([2**64 - 1], pa.uint64()),
        "d": [Decimal("1234567890123456789012345678.0123456789")],
        "t": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "UTC")),
        "f": [float("nan")],
    }
    [value], _ = encoded(pa.table(columns))
    assert json.loads(value, parse_float=str) == {
        "u": 2**64 - 1,
        "d": "1234567890123456789012345678.0123456789",
        "t": "2023-11-14T22:13:20.123456789Z",
        "f": "NaN",
    }


def test_a_tables_text_that_is_not_utf8_fails_its_row():
    text = pa.array([b"good", b"caf\xe9", b"\xe9t\xe9 long"]).view(pa.string())
    for column in (text, pa.ListArray.from_arrays([0, 1, 2, 3], text)):
        values, failures = encoded(pa.table({"v": column}))
        assert (len(values), [line for line, _ in failures]) == (1, [2, 3])
        assert "field v is not UTF-8" in failures[0].reason


def test_a_damaged_avro_block_is_named():
    schema = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}]}
    fastavro.writer(file := io.BytesIO(), schema, [{"n": n} for n in range(20)], "xz")
    with pytest.raises(Fatal, match="cannot be read as Avro"):
        encoded(file.getvalue().replace(b"7zXZ", b"oops"), "avro")


def test_a_connectors_csv_has_the_listed_columns_whatever_the_first_line():
    keys = {"format": "csv", "input.types": "a:long,b:string"}
    values, failures = encoded('{"b":"x"}\n{"b":"y","a":1}\n{"c":1}', "jsonl", keys, is_stored=True)
    assert (values, [line for line, _ in failures]) == ([",x", "1,y"], [3])
    with pytest.raises(Fatal, match="must list the columns"):
        encoded('{"a":1}', "jsonl", {"format": "csv"}, is_stored=True)


@pytest.mark.parametrize("seed", range(5))
def test_csv_reads_as_pythons_writer_meant_it_wherever_blocks_end(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(inputs, "BLOCK_BYTES", rng.randrange(5, 90))
    rows = [
        {"n": str(n), "text": "".join(rng.choices('aé,"\r\n ;', k=rng.randrange(8)))}
        for n in range(60)
    ]
    writer = csv.DictWriter(text := io.StringIO(), ["n", "text"])
    writer.writeheader()
    writer.writerows(rows)
    values, failures = encoded(text.getvalue())
    assert ([*map(json.loads, values)], failures) == (rows, [])
