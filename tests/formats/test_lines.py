import json
import random
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tests.support.archive import NEW_YEAR_MS, batch, s3_config

ALL_FIELDS = "key,value,offset,timestamp,headers"
SAMPLE = batch(
    [7, 9],
    timestamps=[NEW_YEAR_MS + 1000, -1],
    keys=[b"k", None],
    values=[b'{"a": 1}', None],
    headers=[[(b"h", b"1"), (b"s", b"text"), (b"n", None)], []],
)


def encode(records, output_type, fields, keys=None, starts_file=True):
    config = {"format.output.type": output_type, "format.output.fields": fields, **(keys or {})}
    plan = make_plan(s3_config(config), WorkerSettings())
    converted, failures = plan.pipeline(records)
    assert not failures
    return bytes(plan.settings.file_format().lines.encode(converted, starts_file=starts_file))


def test_csv_keeps_the_listed_order_and_leaves_nulls_empty():
    assert encode(SAMPLE, "csv", "offset,key,value,headers,timestamp") == (
        b"7,aw==,eyJhIjogMX0=,aA==:MQ==;cw==:dGV4dA==;bg==:;,1577836801000\n9,,,,"
    )


def test_raw_csv_values_are_not_quoted_and_keys_stay_base64():
    records = batch([0], keys=[b"k"], values=[b'a,"b"\xff'])
    keys = {"format.output.fields.value.encoding": "none", "key.converter": "string"}
    assert encode(records, "csv", "key,value", keys) == b'aw==,a,"b"\xff'


def test_jsonl_has_a_fixed_order_and_encodes_null_and_mixed_headers():
    assert encode(SAMPLE, "jsonl", ALL_FIELDS) == (
        b'{"headers":[{"key":"h","value":1},{"key":"s","value":"text"},{"key":"n","value":null}],'
        b'"offset":7,"value":{"a":1},"key":"k","timestamp":"2020-01-01T00:00:01Z"}\n'
        b'{"headers":[],"offset":9,"value":null,"key":null,"timestamp":null}'
    )


@pytest.mark.parametrize(
    ("converter", "line"),
    [("json", b'{"a":1}'), ("string", rb'"{\"a\": 1}"'), ("bytes", b'"eyJhIjogMX0="')],
)
def test_with_no_envelope_a_line_is_the_converted_field(converter, line):
    keys = {"format.output.envelope": "false", "value.converter": converter}
    assert encode(SAMPLE, "jsonl", "value", keys) == line + b"\nnull"


def test_a_batch_that_continues_a_file_starts_with_a_newline():
    assert encode(SAMPLE, "csv", "offset", starts_file=False) == b"\n7\n9"


def test_lines_that_are_all_alike_or_empty():
    assert encode(batch([0, 1]), "jsonl", "headers") == b'{"headers":[]}\n{"headers":[]}'
    assert encode(batch([0, 1]), "csv", "headers") == b"\n"
    assert encode(batch([0]), "csv", "value") == b""


def test_a_header_name_that_is_not_utf8_is_read_as_java_does():
    records = batch([0], headers=[[(b'"\xff', b"1")]])
    assert json.loads(encode(records, "jsonl", "headers"))["headers"][0]["key"] == '"\ufffd'


@pytest.mark.parametrize(
    ("timestamp", "text"),
    [
        (0, "1970-01-01T00:00:00Z"),
        (951_782_400_010, "2000-02-29T00:00:00.010Z"),
        (4_107_542_400_000, "2100-03-01T00:00:00Z"),
        (253_402_300_800_000, "+10000-01-01T00:00:00Z"),
        (2**63 - 1, "+292278994-08-17T07:12:55.807Z"),
    ],
)
def test_timestamps_are_java_instants(timestamp, text):
    assert json.loads(encode(batch([0], [timestamp]), "jsonl", "timestamp")) == {"timestamp": text}


@pytest.mark.parametrize("seed", range(5))
def test_a_slice_of_random_records_matches_the_standard_library(seed):
    rng = random.Random(seed)

    def blob():
        return rng.choice([None, rng.randbytes(rng.randrange(8))])

    def b64(data, if_null=""):
        return if_null if data is None else b64encode(data).decode()

    def instant(ms):
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms)
        return time.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")

    rows = [
        (
            offset,
            rng.randrange(253_402_300_800) * 1000 + rng.choice([0, rng.randrange(1000)]),
            blob(),
            blob(),
            [(rng.choice(["", "é", 'a"\n']).encode(), blob()) for _ in range(rng.randrange(3))],
        )
        for offset in range(400)
    ]
    records, rows = batch(*zip(*rows, strict=True)).between(13, 390), rows[13:390]
    as_bytes = dict.fromkeys(("key.converter", "value.converter", "header.converter"), "bytes")

    assert encode(records, "csv", ALL_FIELDS).decode().split("\n") == [
        f"{b64(key)},{b64(value)},{offset},{ms}," + "".join(f"{b64(n)}:{b64(v)};" for n, v in pairs)
        for offset, ms, key, value, pairs in rows
    ]
    assert list(map(json.loads, encode(records, "jsonl", ALL_FIELDS, as_bytes).split(b"\n"))) == [
        {
            "headers": [{"key": n.decode(), "value": b64(v, None)} for n, v in pairs],
            "offset": offset,
            "value": b64(value, None),
            "key": b64(key, None),
            "timestamp": instant(ms),
        }
        for offset, ms, key, value, pairs in rows
    ]
