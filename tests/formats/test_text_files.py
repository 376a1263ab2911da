"""csv, json and jsonl files, read by tools that share no code with their encoders."""

import csv
import json
import struct
from base64 import b64decode

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pytest

from tailrace.formats.compression import CODECS
from tests.support.archive import DECODERS, batch
from tests.support.envelopes import LOGICAL, envelope
from tests.support.files import files_of, planned

PLAIN = {"file.compression.type": "none"}
BARE = PLAIN | {"format.output.envelope": "false"}
RAW = PLAIN | {"format.output.fields": "value", "format.output.fields.value.encoding": "none"}
WITH_SCHEMAS = {"value.converter": "JsonConverter"}


def text(output_type, keys, *batches):
    [body] = files_of(planned(output_type, keys), *batches)
    return body


def test_a_json_array_has_a_line_for_each_record_however_they_were_batched():
    first, second = batch([0, 1], values=[b'{"a": 1}', None]), batch([2], values=[b"[]"])
    assert text("json", BARE, first, second) == b'[\n{"a":1},\nnull,\n[]\n]'
    assert text("json", PLAIN, second) == b'[\n{"value":[]}\n]'


@pytest.mark.parametrize("compression", CODECS)
@pytest.mark.parametrize("output_type", ["csv", "json", "jsonl"])
def test_schemaless_json_and_tombstones_are_read_back(output_type, compression, tmp_path):
    values = [{"n": n, "s": f'é,"{n}\n'} if n % 7 else None for n in range(3000)]
    records = batch(range(3000), values=[value and json.dumps(value).encode() for value in values])
    keys = {"format.output.fields": "offset,value", "value.converter": "json"}
    keys["file.compression.type"] = compression
    body = text(output_type, keys, records.between(0, 1000), records.between(1000, 3000))
    plain = DECODERS[compression](body)
    expected = [{"offset": offset, "value": value} for offset, value in enumerate(values)]
    # DuckDB has no reader for snappy-java's stream.
    path = tmp_path / f"file{'' if compression == 'snappy' else CODECS[compression].suffix}"
    path.write_bytes(plain if compression == "snappy" else body)

    if output_type == "csv":
        options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
        table = pyarrow.csv.read_csv(path, options)
        for rows in (
            csv.reader(plain.decode().split("\n")),
            duckdb.read_csv(str(path), header=False).fetchall(),
            zip(*table.to_pydict().values(), strict=True),
        ):
            assert [(int(o), json.loads(b64decode(v)) if v else None) for o, v in rows] == list(
                enumerate(values)
            )
        return
    assert duckdb.read_json(str(path)).fetchall() == list(enumerate(values))
    if output_type == "json":
        assert json.loads(plain) == expected
    else:
        assert pyarrow.json.read_json(pa.input_stream(path)).to_pylist() == expected


DECIMAL = {"type": "bytes", "name": LOGICAL + "Decimal", "parameters": {"scale": "2"}}
PAIR = {"type": "struct", "fields": [{"field": "id", "type": "int32"}]}


@pytest.mark.parametrize(
    ("converter", "key", "expected"),
    [
        ("bytes", b"\xff\x00", b"\xff\x00"),
        ("string", "é".encode(), "é".encode()),
        ("LongConverter", struct.pack(">q", -12), b"-12"),
        ("DoubleConverter", struct.pack(">d", 1e7), b"1.0E7"),
        ("DoubleConverter", struct.pack(">d", float("nan")), b"NaN"),
        ("BooleanConverter", b"\1", b"true"),
        ("json", b'{"id": 1}', b'{"id":1}'),
        ("json", rb'"a\"b"', b'a"b'),
        ("json", b"null", b""),
        ("JsonConverter", envelope(PAIR, {"id": 1}), b'{"id":1}'),
        ("JsonConverter", envelope(DECIMAL, "BNI="), b"12.34"),
        ("JsonConverter", envelope({"type": "bytes"}, "/w=="), b"\xff"),
    ],
)
def test_csv_takes_keys_from_any_converter(converter, key, expected):
    keys = PLAIN | {"format.output.fields": "key", "key.converter": converter}
    lines = text("csv", keys, batch([0, 1], keys=[key, None])).split(b"\n")
    assert [b64decode(line) for line in lines] == [expected, b""]


def test_raw_csv_holds_json_on_one_line_and_a_tombstone_as_an_empty_one():
    records = batch([0, 1, 2], values=[b'{\n "a": "x\\n"}', None, b"2"])
    assert text("csv", RAW | {"value.converter": "json"}, records) == b'{"a":"x\\n"}\n\n2'


def test_csv_takes_headers_whose_types_were_guessed():
    records = batch([0], headers=[[(b"h", b"1"), (b"s", b"text"), (b"n", None)]])
    keys = PLAIN | {"format.output.fields": "headers", "header.converter": "SimpleHeaderConverter"}
    assert text("csv", keys, records) == b"aA==:MQ==;cw==:dGV4dA==;bg==:;"


@pytest.mark.parametrize(("replaces", "value"), [("true", b"5"), ("false", b"null")])
@pytest.mark.parametrize(
    ("output_type", "keys", "layout"),
    [("csv", RAW, b"%s\n"), ("jsonl", BARE, b"%s\nnull"), ("json", BARE, b"[\n%s,\nnull\n]")],
)
def test_a_null_field_takes_its_default_only_if_the_converter_says_so(
    output_type, keys, layout, replaces, value
):
    field = {"field": "a", "type": "int32", "optional": True, "default": 5}
    records = batch([0, 1], values=[envelope(PAIR | {"fields": [field]}, {"a": None}), None])
    keys = keys | WITH_SCHEMAS | {"value.converter.replace.null.with.default": replaces}
    assert text(output_type, keys, records) == layout % (b'{"a":%s}' % value)
