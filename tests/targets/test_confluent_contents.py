"""What the files of Confluent's sink hold, and the Avro keys of both sinks."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import DECIMAL, JSON, OPTIONAL_STRING, SCHEMALESS, Schema
from tailrace.targets.confluent.contents import ConfluentContents
from tests.support.archive import batch, s3_config
from tests.support.avro_files import avro_schema_of, read_avro, records_of, struct, typed, written

PACKAGE = "io.confluent.connect.s3.format"
ORDER = struct({"id": Schema("int32"), "note": OPTIONAL_STRING}, name="shop.Order", optional=True)
ORDERS = [{"id": 1, "note": None}, {"id": 2, "note": "é"}]
SUIT = Schema("string", parameters=(("io.confluent.connect.avro.Enum.H", "H"),), name="Suit")


class Contents(ConfluentContents):
    def naming(self):
        raise NotImplementedError

    def open_store(self):
        raise NotImplementedError


def parse(format_class, keys=None):
    common = {"name": "a", "connector.class": "s3", "topics": "t"}
    return Contents.parse(common | {"format.class": format_class} | (keys or {}))


def files(format_class, keys=None):
    return parse(format_class, keys)[0].file_format()


@pytest.mark.parametrize(
    ("format_class", "keys", "suffix"),
    [
        (f"{PACKAGE}.json.JsonFormat", {}, ".json"),
        (" jsonformat ", {"s3.compression.type": "GZIP"}, ".json.gz"),
        (f"{PACKAGE}.avro.AvroFormat", {"avro.codec": "snappy"}, ".avro"),
        (f"{PACKAGE}.parquet.ParquetFormat", {}, ".snappy.parquet"),
        ("parquet", {"parquet.codec": "none"}, ".parquet"),
        ("parquet", {"parquet.codec": "gzip"}, ".gz.parquet"),
        (f"{PACKAGE}.bytearray.ByteArrayFormat", {"s3.compression.type": "gzip"}, ".bin.gz"),
        ("bytearray", {"format.bytearray.extension": ".txt"}, ".txt"),
        ("bytearray", {"format.bytearray.extension": ""}, ""),
    ],
)
def test_extensions(format_class, keys, suffix):
    settings, notes = parse(format_class, keys)
    assert (settings.suffix, notes) == (suffix, {})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("format.class", "", "is required"),
        ("format.class", "com.example.JsonFormat", "ByteArrayFormat"),
        ("s3.compression.type", "zstd", "'gzip'"),
        ("s3.compression.level", "10", "9"),
        ("parquet.codec", "lzo", "'snappy'"),
        ("avro.codec", "gzip", "'deflate'"),
        ("format.bytearray.extension", "/../x", "slash"),
        ("allow.optional.map.keys", "true", "array of entries"),
    ],
)
def test_a_wrong_value_is_refused_by_key(name, value, message):
    with pytest.raises(InvalidConfig) as raised:
        parse("json", {name: value})
    assert message in raised.value.problems[name]


def test_the_keys_of_another_format_are_reported():
    keys = {"s3.compression.type": "gzip", "parquet.codec": "zstd", "avro.codec": "deflate"}
    settings, notes = parse("avro", keys)
    assert (settings.suffix, notes.keys()) == (".avro", {"s3.compression.type", "parquet.codec"})
    assert parse("json", {"s3.compression.level": "9"})[1].keys() == {"s3.compression.level"}


def test_json_has_a_newline_after_every_record():
    first = records_of(pa.array(['{"a":1}', None], JSON))
    assert written(files("json"), first, records_of(pa.array(['"']))) == b'{"a":1}\nnull\n"\\""\n'


def test_gzip_levels():
    records = records_of(pa.array([b"%d" % (n * n) for n in range(5000)]))
    plain, sizes = written(files("bytearray"), records), []
    for level in ("0", "1", "9", "-1"):
        keys = {"s3.compression.type": "gzip", "s3.compression.level": level}
        data = written(files("bytearray", keys), records)
        assert gzip.decompress(data) == plain
        sizes.append(len(data))
    assert sizes[0] > len(plain) > sizes[1] > sizes[2]


@pytest.mark.parametrize("separator", [None, "", " ", "\r\n", "\t|é"])
def test_each_byte_array_is_followed_by_the_separator_as_it_was_typed(separator):
    keys = {} if separator is None else {"format.bytearray.separator": separator}
    batches = records_of(pa.array([b"x", b"\xff", None])[1:]), records_of(pa.array(["é"]))
    end = ("\n" if separator is None else separator).encode()
    assert written(files("bytearray", keys), *batches) == end.join([b"\xff", b"", b"\xc3\xa9", b""])


def test_numeric_decimals_at_any_depth():
    price = Schema("bytes", True, DECIMAL, parameters=(("scale", "2"),))
    fields = {
        "one": price,
        "list": Schema("array", values=price),
        "map": Schema("map", keys=Schema("string"), values=price),
        "raw": Schema("bytes"),
    }
    good = {"one": b"\xff\x38", "list": [b"\x01", None], "map": [("k", b"\x64")], "raw": b"\x01"}
    numeric = files("json", {"json.decimal.format": "NUMERIC"})
    records = records_of(typed(struct(fields, optional=True), [good, None, good | {"list": [b""]}]))
    expected = b'{"one":-2.00,"list":[0.01,null],"map":{"k":1.00},"raw":"AQ=="}\nnull\n'
    assert written(numeric, records.take(np.arange(2))) == expected
    assert written(numeric, records_of(typed(SCHEMALESS, ["1.10"]))) == b"1.10\n"
    with pytest.raises(Rejected, match="decimal") as raised:
        numeric.shapes(records)
    assert list(raised.value.rows) == [2]


def test_avro_holds_the_bare_value_and_keeps_enums():
    values = [*ORDERS, None]
    assert read_avro(written(files("avro"), records_of(typed(ORDER, values)))) == values
    suits = records_of(typed(SUIT, ["H"]))
    assert avro_schema_of(written(files("avro"), suits))["symbols"] == ["H"]
    plain = {"enhanced.avro.schema.support": "false", "connect.meta.data": "false"}
    assert avro_schema_of(written(files("avro", plain), suits)) == "string"


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "brotli", "lz4_raw"])
def test_parquet_has_a_column_for_each_field(codec):
    data = written(files("parquet", {"parquet.codec": codec}), records_of(typed(ORDER, ORDERS)))
    file = pq.ParquetFile(io.BytesIO(data))
    assert file.read().to_pylist() == ORDERS
    found = file.metadata.row_group(0).column(0).compression.lower()
    assert found.removesuffix("_raw") == {"none": "uncompressed", "lz4_raw": "lz4"}.get(
        codec, codec
    )


def test_parquet_holds_a_tombstone():
    data = written(files("parquet"), records_of(typed(ORDER, [None])))
    assert pq.read_table(io.BytesIO(data)).to_pylist() == [{"value": None}]


def aiven_avro(keys, values):
    plan = make_plan(s3_config({"format.output.type": "Avro", **keys}), WorkerSettings())
    records, failures = plan.pipeline(batch(range(len(values)), values=values))
    assert not failures
    return plan, written(plan.settings.file_format(), records)


def test_aivens_avro_of_schemaless_json_is_wrapped_and_named_by_its_compression():
    keys = {"file.compression.type": "gzip", "avro.codec": "snappy"}
    plan, data = aiven_avro(keys | {"format.output.fields": "offset,value"}, [b'{"a": 1}', None])
    rows = [{"offset": 0, "value": '{"a":1}'}, {"offset": 1, "value": None}]
    assert read_avro(gzip.decompress(data)) == rows
    assert (plan.settings.default_suffix, plan.rules["avro.codec"]) == (".avro.gz", "snappy")
    assert "avro.codec" not in plan.notes
    assert "avro.codec" in make_plan(s3_config(keys), WorkerSettings()).notes


def test_aivens_avro_with_no_envelope_holds_the_struct_itself():
    schema = {"type": "struct", "name": "Order", "fields": [{"field": "id", "type": "int32"}]}
    keys = {
        "file.compression.type": "none",
        "format.output.envelope": "false",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    }
    _, data = aiven_avro(keys, [json.dumps({"schema": schema, "payload": {"id": 7}}).encode()])
    assert (avro_schema_of(data)["name"], read_avro(data)) == ("Order", [{"id": 7}])
