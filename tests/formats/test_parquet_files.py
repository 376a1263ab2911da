"""Parquet files and the table that they hold, read by pyarrow and DuckDB."""

import io
import json
import random
from base64 import b64decode, b64encode
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.events import Drain
from tailrace.core.schemas import INSTANT, Schema
from tailrace.formats.files.parquet import ParquetFiles
from tailrace.formats.files.table import Table
from tests.support.archive import NEW_YEAR_MS, batch, s3_config
from tests.support.archive_world import FIRST, make_world
from tests.support.envelopes import LOGICAL, envelope, random_payload, random_schema
from tests.support.files import converted, files_of, planned

ALL_FIELDS = {"format.output.fields": "value,key,timestamp,offset,headers"}
TYPED = {"value.converter": "JsonConverter"}
BARE = {"format.output.envelope": "false"}
POINT = {"type": "struct", "fields": [{"field": "x", "type": "int32"}]}
LABEL = {"type": "struct", "fields": [{"field": "s", "type": "string"}]}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read(body):
    return pq.ParquetFile(io.BytesIO(body)).read(use_threads=False)


def tables(keys, *batches):
    return [read(body).to_pylist() for body in files_of(planned("parquet", keys), *batches)]


def values(*payloads):
    return batch(range(len(payloads)), values=list(payloads))


def query(tmp_path, bodies, columns):
    for number, body in enumerate(bodies):
        (tmp_path / f"{number}.parquet").write_bytes(body)
    sql = f"select {columns} from read_parquet(?, union_by_name = true)"
    return duckdb.execute(sql, [f"{tmp_path}/*.parquet"]).fetchall()


def decimal(scale, **parameters):
    parameters = {"scale": str(scale), **parameters}
    return {"type": "bytes", "name": LOGICAL + "Decimal", "parameters": parameters}


def unscaled(number):
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


@pytest.mark.parametrize("compression", ["", "none", "gzip", "snappy", "zstd"])
def test_schemaless_json_tombstones_and_any_headers_share_one_file(compression, tmp_path):
    records = batch(
        [7, 9, 10],
        timestamps=[NEW_YEAR_MS, -1, 5],
        keys=[b"k", None, b""],
        values=[b'{"a": 1}', None, b"[1]"],
        headers=[[], [(b"h", b"0"), (b"s", b"\xff"), (b"n", None), (b"h", b"1")], [(b"h", b"2")]],
    )
    plan = planned("parquet", ALL_FIELDS | {"file.compression.type": compression})
    [body] = files_of(plan, records.between(7, 9), records.between(9, 11))
    expected = [
        ('{"a":1}', "k", NEW_YEAR_MS, 7, {}),
        (None, None, -1, 9, {"s": b"\xff", "n": None, "h": b"1"}),
        ("[1]", "", 5, 10, {"h": b"2"}),
    ]
    assert query(tmp_path, [body], "*") == expected
    assert query(tmp_path, [body], "typeof(value), value.a")[0] == ("JSON", "1")
    rows = read(body).to_pylist(maps_as_pydicts="strict")
    assert [tuple(row.values()) for row in rows] == expected
    codec = pq.read_metadata(io.BytesIO(body)).row_group(0).column(0).compression
    assert codec == (compression.replace("none", "").upper() or "UNCOMPRESSED")


@pytest.mark.parametrize(
    ("converter", "expected"),
    [("string", ["1", "a", None]), ("SimpleHeaderConverter", ["1", "a", None])],
)
def test_headers_can_be_text(converter, expected):
    records = batch([0], headers=[[(b"n", b"1"), (b"s", b"a"), (b"\xff", None)]])
    keys = {"format.output.fields": "headers", "header.converter": converter}
    pairs = list(zip("ns\ufffd", expected, strict=True))
    assert tables(keys, records) == [[{"headers": pairs}]]
    assert tables(keys, batch([0])) == [[{"headers": []}]]


def test_alternating_schemas_and_tombstones_make_one_file_each(tmp_path):
    cycle = [envelope(POINT, {"x": 1}), None, envelope(LABEL, {"s": "a"})]
    batches = values(*cycle * 3), values(None), values(*reversed(cycle))
    assert tables(TYPED, *batches) == [
        [{"value": {"x": 1}}] * 4,
        [{"value": None}] * 5,
        [{"value": {"s": "a"}}] * 4,
    ]
    bodies = files_of(planned("parquet", TYPED), values(*cycle[:2]))
    assert query(tmp_path, bodies, "value.x::int") == [(1,), (None,)]


def test_shapes_pair_keys_with_values_and_keep_their_names():
    plan = planned("parquet", TYPED | ALL_FIELDS | {"key.converter": "JsonConverter"})
    point, label = envelope(POINT, {"x": 1}), envelope(LABEL, {"s": "a"})
    records = batch(range(4), keys=[point, label, point, point], values=[point, None, label, point])

    def names(some):
        shapes = plan.settings.file_format().shapes(converted(plan, some))
        return [shapes.names[code] for code in shapes.codes]

    together = names(records)
    assert together == [names(records.between(row, row + 1))[0] for row in range(4)]
    assert len(set(together)) == 3
    # An upload that an earlier release left unfinished is found by this.
    assert together[1].startswith("4200d2f1a61a40cad12dc67f")


@pytest.mark.parametrize(
    ("value", "row"),
    [
        (envelope(POINT, {"x": 1}), {"x": 1}),
        (envelope(POINT | {"optional": True}, {"x": 1}), {"value": {"x": 1}}),
        (envelope(POINT | {"fields": []}, {}), {"value": "{}"}),
        (envelope({"type": "int8"}, 1), {"value": 1}),
        (envelope(None, {"x": 1}), {"value": '{"x":1}'}),
        (None, {"value": None}),
    ],
)
def test_with_no_envelope_only_a_required_struct_is_the_row(value, row):
    assert tables(TYPED | BARE, values(value)) == [[row]]


def test_logical_types_are_exact(tmp_path):
    cases = [
        (decimal(2), unscaled(1 - 10**38), Decimal(f"-{'9' * 36}.99")),
        (decimal(1, **{"connect.decimal.precision": "3"}), unscaled(999), Decimal("99.9")),
        (decimal(-2), unscaled(12), "1.2E+3"),
        (decimal(80), unscaled(1), "1E-80"),
        ({"type": "int32", "name": LOGICAL + "Date"}, -1, date(1969, 12, 31)),
        ({"type": "int32", "name": LOGICAL + "Time"}, 86_399_999, time(23, 59, 59, 999_000)),
        ({"type": "int64"}, -(2**63), -(2**63)),
    ]
    fields = [schema | {"field": f"f{n}"} for n, (schema, _, _) in enumerate(cases)]
    payload = {f"f{n}": given for n, (_, given, _) in enumerate(cases)}
    fields.append({"field": "t", "type": "int64", "name": LOGICAL + "Timestamp"})
    record = envelope({"type": "struct", "fields": fields}, payload | {"t": -1})
    [body] = files_of(planned("parquet", TYPED | BARE), values(record))
    expected = [value for _, _, value in cases]
    [row] = read(body).to_pylist()
    assert list(row.values()) == [*expected, EPOCH - timedelta(milliseconds=1)]
    assert query(tmp_path, [body], "* exclude t, epoch_ms(t)") == [(*expected, -1)]


def test_protobufs_own_types():
    moment = (("seconds", Schema("int64")), ("nanos", Schema("int32")))
    fields = (("at", Schema("struct", name=INSTANT, fields=moment)), ("n", Schema("uint64")))
    schema = Schema("struct", optional=True, fields=fields)
    array = pa.array([{"at": {"seconds": 1, "nanos": 2000}, "n": 2**64 - 1}, None], schema.arrow)
    records = replace(batch([0, 1]), value=Mixed.of(Data(array, schema)))
    files = ParquetFiles(Table(("value",), envelope=False, opens_optional=True))
    assert len(set(files.shapes(records).codes)) == 2
    encoder = files.open()
    encoder.write(records.between(0, 1))
    encoder.close()
    at = EPOCH + timedelta(seconds=1, microseconds=2)
    assert read(encoder.output).to_pylist() == [{"at": at, "n": 2**64 - 1}]


@pytest.mark.parametrize("kind", ["parquet", "avro"])
def test_protobufs_timestamps_lose_digits_only_if_asked_to(kind):
    moment = (("seconds", Schema("int64")), ("nanos", Schema("int32")))
    schema = Schema("array", values=Schema("struct", name=INSTANT, fields=moment))

    def stored(seconds, keys):
        array = pa.array([[{"seconds": seconds, "nanos": 123_456_789}]], schema.arrow)
        records = replace(batch([0]), value=Mixed.of(Data(array, schema)))
        plan = planned(kind, {"file.compression.type": "none", **keys})
        assert not plan.notes
        files = plan.settings.file_format()
        files.shapes(records)
        encoder = files.open()
        encoder.write(records)
        encoder.close()
        if kind == "avro":
            return next(fastavro.reader(io.BytesIO(encoder.output)))["value"][0]
        at = read(encoder.output)["value"][0][0]
        return at.value if at.type.unit == "ns" else at.as_py()

    year_one = -62_135_596_800
    assert stored(-1, {}) == -876_543_211
    with pytest.raises(Rejected, match=r"tailrace\.protobuf\.timestamps=micros"):
        stored(year_one, {})
    cut = stored(year_one, {"tailrace.protobuf.timestamps": "Micros"})
    assert cut == datetime(1, 1, 1, 0, 0, 0, 123_456, UTC)


def test_what_no_file_can_hold_is_rejected_before_anything_is_written():
    narrow = decimal(0, **{"connect.decimal.precision": "2"})
    plan = planned("parquet", TYPED)
    records = values(None, envelope(narrow, unscaled(99)), envelope(narrow, unscaled(100)))
    with pytest.raises(Rejected, match="more than the 2 digits") as raised:
        plan.settings.file_format().shapes(converted(plan, records))
    assert raised.value.rows == [2]


@pytest.mark.parametrize("kind", ["array", "map", "struct"])
def test_the_deepest_schemas_end_in_json_text(kind, tmp_path):
    schema, payload = {"type": "int8"}, 7
    for _ in range(62):
        inside = {
            "array": {"items": schema},
            "map": {"keys": {"type": "string"}, "values": schema},
            "struct": {"fields": [schema | {"field": "k"}]},
        }
        schema = {"type": kind, **inside[kind]}
        payload = [payload] if kind == "array" else {"k": payload}
    [body] = files_of(planned("parquet", TYPED), values(envelope(schema, payload)))
    value = read(body)["value"][0].as_py(maps_as_pydicts="strict")
    while not isinstance(value, str):
        step = 0 if kind == "array" else "k"
        value, payload = value[step], payload[step]
    assert json.loads(value) == payload
    assert query(tmp_path, [body], "count(*)") == [(1,)]


def expected_value(schema, payload):
    kind, name = schema["type"], schema.get("name", "").removeprefix(LOGICAL)
    if payload is None:
        return None
    if kind == "struct":
        fields = schema["fields"]
        return {f["field"]: expected_value(f, payload[f["field"]]) for f in fields} or "{}"
    if kind == "array":
        return [expected_value(schema["items"], item) for item in payload]
    if kind == "map" and isinstance(payload, dict):
        return [(key, expected_value(schema["values"], item)) for key, item in payload.items()]
    if kind == "map":
        return [{"key": k, "value": expected_value(schema["values"], v)} for k, v in payload]
    if name == "Decimal":
        number = Decimal(int.from_bytes(b64decode(payload), signed=True))
        return number.scaleb(-int(schema["parameters"]["scale"]), Context(prec=99))
    if name == "Date":
        return EPOCH.date() + timedelta(payload)
    if name:
        moment = EPOCH + timedelta(milliseconds=payload)
        return moment.time() if name == "Time" else moment
    return b64decode(payload) if kind == "bytes" else payload


@pytest.mark.parametrize("seed", range(4))
def test_random_schemas_are_read_back(seed, tmp_path):
    rng = random.Random(seed)
    keys = TYPED | {"value.converter.replace.null.with.default": "false"}
    keys["connect.parquet.block.size"] = "1024" if seed < 2 else ""
    plan = planned("parquet", keys | {"connect.parquet.writer.version": f"v{seed % 2 + 1}"})
    for _ in range(15):
        schema = random_schema(rng)
        payloads = [random_payload(rng, schema) for _ in range(80)]
        records = converted(plan, values(*(envelope(schema, each) for each in payloads)))
        files = plan.settings.file_format()
        assert len(files.shapes(records).names) == 1
        encoder = files.open()
        for start, end in ((0, 1), (1, 13), (13, 80)):
            encoder.write(records.between(start, end))
        encoder.close()
        expected = [expected_value(schema, each) for each in payloads]
        assert read(encoder.output)["value"].to_pylist() == expected
        assert query(tmp_path, [encoder.output], "value::text is null") == [
            (each is None,) for each in payloads
        ]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_large_file_streams_and_tells_what_it_holds(compression):
    keys = {"file.compression.type": compression, "connect.parquet.block.size": str(2 << 20)}
    plan, rng = planned("parquet", keys | {"value.converter": "bytes"}), random.Random(0)
    records = converted(plan, values(*(rng.randbytes(1000) for _ in range(500))))
    encoder, body = plan.settings.file_format().open(), bytearray()
    before = pa.total_allocated_bytes()
    for _ in range(40):
        encoder.write(records)
        held = pa.total_allocated_bytes() - before + len(encoder.output)
        assert held <= encoder.nbytes < 11 << 20
        body += encoder.output
        encoder.output.clear()
    assert pq.read_metadata(io.BytesIO(close(encoder, body))).num_row_groups == 8
    assert read(body)["value"].to_pylist() == records.value.groups[0][1].array.to_pylist() * 40
    assert encoder.nbytes == len(encoder.output)


@pytest.mark.parametrize("converter", ["bytes", "json"])
def test_the_buffers_that_one_huge_value_leaves_behind_are_counted(converter):
    plan = planned("parquet", {"file.compression.type": "zstd", "value.converter": converter})
    records = converted(plan, values(b'"%s"' % (b"x" * (9 << 20)), *[b"1"] * 200))
    encoder, before = plan.settings.file_format().open(), pa.total_allocated_bytes()
    encoder.write(records)
    assert encoder.output
    assert pa.total_allocated_bytes() - before <= encoder.nbytes


def close(encoder, body):
    encoder.close()
    body += encoder.output
    return body


def test_a_small_file_is_cheap_and_keeps_no_batch_alive():
    plan = planned("parquet", ALL_FIELDS)
    before = pa.total_allocated_bytes()
    records = converted(plan, values(*[b'"%s"' % (b"x" * 200)] * 5000))
    encoders = [plan.settings.file_format().open() for _ in range(100)]
    for row, encoder in enumerate(encoders):
        encoder.write(records.between(row, row + 1))
    del records
    assert pa.total_allocated_bytes() - before <= sum(e.nbytes for e in encoders) < 100 * 2048


@pytest.mark.parametrize("enabled", [True, False])
def test_only_columns_that_repeat_get_a_dictionary(enabled):
    keys = {"format.output.fields": "key,offset,value,headers"}
    plan = planned("parquet", keys | {"connect.parquet.enable.dictionary": str(enabled)})
    [body] = files_of(plan, batch(range(99), keys=[b"k"] * 99, headers=[[(b"h", b"1")]] * 99))
    group = pq.read_metadata(io.BytesIO(body)).row_group(0)
    found = [group.column(place).has_dictionary_page for place in range(group.num_columns)]
    assert found == [enabled, False, False, enabled, enabled]


def test_keys_without_effect_are_reported_and_encryption_is_refused():
    keys = {"connect.parquet.page.size": "4096", "connect.parquet.bloom.filter.enabled": "true"}
    assert set(planned("jsonl", keys).notes) == set(keys)
    assert list(planned("parquet", keys).notes) == ["connect.parquet.bloom.filter.enabled"]
    with pytest.raises(InvalidConfig, match="not encrypted"):
        planned("parquet", {"connect.parquet.encryption.footer.key": "k"})
    with pytest.raises(InvalidConfig, match="needs exactly one field"):
        planned("parquet", ALL_FIELDS | BARE)


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["t-0-0", "t-0-1"]),
        ({"file.compression.type": "zstd"}, ["t-0-0.zst", "t-0-1.zst"]),
        ({"aws.s3.prefix": "p/"}, [f"p/t-0-{offset:020}.gz" for offset in (0, 1)]),
    ],
)
async def test_the_job_stores_tombstones_together_and_never_wraps_a_file(
    keys, names, monkeypatch, caplog
):
    world = make_world(monkeypatch)
    world.store.part_size = 1 << 20
    world.kafka.append(FIRST, [envelope(POINT, {"x": 1}), None] * 5)
    config = s3_config(TYPED | keys | {"format.output.type": "parquet", "name": f"p{len(keys)}"})
    async with world.kafka.task(config) as task:
        await task.consume()
        await task.put(Drain())
    stored = {name: read(body)["value"].to_pylist() for name, body in world.bodies().items()}
    assert stored == dict(zip(names, [[{"x": 1}] * 5, [None] * 5], strict=True))
    assert "plain text" not in caplog.text
