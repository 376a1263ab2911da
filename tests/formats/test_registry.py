"""Frames, references and the schema cache, with a format that passes payloads through."""

import json
import random
import time
import uuid

import pyarrow as pa
import pytest
from aiohttp import web
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tailrace.core.columns import Data
from tailrace.core.errors import Fatal, Rejected, Transient, Unready
from tailrace.core.headers import headers_type
from tailrace.core.schemas import Schema
from tailrace.formats.registry import cache, client
from tailrace.formats.registry.converter import registry_converter
from tailrace.formats.registry.frames import with_header_ids
from tailrace.formats.registry.settings import RegistrySettings
from tests.support.registry import converted, framed, in_row_order, register
from tests.support.registry_gateway import answering, gateway_to

UNKNOWN = 1_000_000
REJECTING = {"tailrace.unusable.schemas": "reject"}


class Format:
    def __init__(self):
        self.prepared = []
        self.converter = registry_converter(RegistrySettings, "JSON", self.prepare)

    def prepare(self, _settings, schema):
        self.prepared.append(schema)
        if "unusable" in schema.text:
            raise ValueError("no good")

        def read(payloads):
            if bad := [at for at, text in enumerate(payloads.to_pylist()) if b"bad" in text]:
                raise Rejected(bad, [payloads[at].as_py().decode() for at in bad])
            return Data(payloads, Schema("bytes", doc=schema.text))

        return read

    async def read(self, settings, records):
        return await converted(self.converter, settings, records)

    async def rejection(self, settings, records):
        with pytest.raises(Rejected) as caught:
            await self.read(settings, records)
        return caught.value


def settings_for(url, **more):
    return RegistrySettings.parse({"schema.registry.url": url, "max.retries": "0", **more})[0]


def headers_of(rows):
    entries = [row and [{"key": key, "value": value} for key, value in row] for row in rows]
    return pa.array(entries, headers_type(pa.binary()))


@pytest.fixture
def form():
    return Format()


@pytest.fixture
async def gateway(registry):
    async with gateway_to(registry.url) as gateway:
        yield gateway


@pytest.fixture
def new_id(registry, unique):
    def make(title="t", **options):
        subject = unique(title)
        return register(registry.url, subject, {"title": subject}, **options)

    return make


async def test_random_batches_come_back_grouped_by_schema(gateway, form, new_id):
    rng, settings, ids = random.Random(1), settings_for(gateway.url), [new_id() for _ in range(5)]
    await form.read(settings, [framed(number, b"") for number in ids])
    for _ in range(50):
        payloads = [rng.choice([None, rng.randbytes(rng.randrange(3))]) for _ in range(30)]
        records = [x if x is None else framed(rng.choice(ids), x) for x in payloads]
        cut = slice(rng.randrange(15), rng.randrange(14, 30))

        mixed = form.converter.convert(settings, pa.array(records, pa.binary())[cut])

        assert in_row_order(mixed) == payloads[cut]
        prefixes = [{(records[cut][row] or b"")[:5] for row in rows} for rows, _ in mixed.groups]
        assert len(set().union(*prefixes)) == len(prefixes) == sum(map(len, prefixes))
    assert len(form.prepared) == 5 and len(gateway.requests) == 10


async def test_records_with_no_frame_are_rejected_without_asking(gateway, form):
    records = [b"", None, b"{}", b"\0\0\0\0", framed(1, b"x"), b"\1" + bytes(15)]
    rejected = await form.rejection(settings_for(gateway.url), records)
    assert (rejected.rows, rejected.retriable, gateway.requests) == ([0, 2, 3, 5], False, [])


async def test_faults_of_all_schemas_come_in_one_rejection(registry, form, new_id, unique):
    first, second, unusable = new_id(), new_id(), new_id("unusable")
    avro = register(registry.url, unique("avro"), '"string"', "AVRO")
    rows = [(first, b"ok"), (second, b"bad 1"), (avro, b""), (first, b"bad 2"), (unusable, b"")]

    records = [framed(*row) for row in rows]

    with pytest.raises(Fatal, match=f"schema {unusable} cannot be used: no good"):
        await form.read(settings_for(registry.url), records)
    rejected = await form.rejection(settings_for(registry.url, **REJECTING), records)

    assert (rejected.rows, rejected.retriable) == ([1, 2, 3, 4], False)
    assert rejected.reasons == [
        "bad 1",
        f"the type of schema {avro} is AVRO, and this converter reads JSON",
        "bad 2",
        f"schema {unusable} cannot be used: no good",
    ]


async def test_ids_in_headers_from_confluents_serializer(registry, form, unique):
    topic = unique("t")
    schema, producer = json.dumps({"title": topic}), SchemaRegistryClient({"url": registry.url})
    # This registry gives a GUID when a schema is looked up, but not when it is registered.
    register(registry.url, f"{topic}-value", schema)
    conf = {"schema.id.serializer": header_schema_id_serializer, "auto.register.schemas": False}
    in_header = JSONSerializer(schema, producer, conf=conf)
    context = SerializationContext(topic, MessageField.VALUE, [("__value_schema_id", b"old")])
    values = [in_header(1, context), JSONSerializer(schema, producer)(2, context), None]
    headers = headers_of([context.headers, [("__key_schema_id", b"x")], context.headers])

    column = form.converter.assemble("value", pa.array(values), headers)

    mixed = await form.read(settings_for(registry.url), column.to_pylist())
    assert in_row_order(mixed) == [b"1", b"2", None]


@pytest.mark.parametrize("indexes", [False, True])
async def test_a_header_of_the_wrong_size_never_blends_with_the_payload(form, indexes):
    guid, name = b"\1" + bytes(16), "__key_schema_id"
    wrong = [b"", guid[:9], guid if indexes else guid + b"\0"]
    headers = headers_of([[(name, b"x")], None, [(name, None)], *([(name, x)] for x in wrong)])[1:]

    column = with_header_ids("key", pa.array([framed(1, bytes(20))] * 5), headers, indexes=indexes)

    rejected = await form.rejection(settings_for("http://127.0.0.1"), column.to_pylist())
    assert rejected.rows == [2, 3, 4]


async def test_an_unknown_id_is_retriable_and_soon_asked_for_again(
    gateway, form, new_id, monkeypatch
):
    settings, known = settings_for(gateway.url), new_id()
    guid = uuid.uuid4()
    records = [framed(known, b""), framed(known + 1, b""), b"\1" + guid.bytes, b"\0" + b"\xff" * 4]

    rejected = await form.rejection(settings, records)
    asked = len(gateway.requests)
    await form.rejection(settings, records)

    assert (rejected.rows, rejected.retriable, len(gateway.requests)) == ([1, 2, 3], True, asked)
    assert rejected.reasons[1] == f"the Schema Registry has no schema {guid}"
    assert new_id() == known + 1
    later = time.monotonic() + 30
    monkeypatch.setattr(cache, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert len(await form.read(settings, records[:2])) == 2


async def test_a_registry_from_before_guids_and_version_lists_still_serves(gateway, form, new_id):
    async def old(request):
        return None if request.path.split("/")[-1].isdecimal() else web.Response(status=404)

    gateway.intercept, settings = old, settings_for(gateway.url)
    await form.read(settings, [framed(new_id(), b"")])
    assert form.prepared[0].version is None
    assert (await form.rejection(settings, [b"\1" + bytes(16)])).retriable

    gateway.intercept = answering(404, "<html>")
    with pytest.raises(Transient):
        await form.read(settings, [b"\1" + b"x" * 16])


async def test_a_guid_is_not_unknown_because_the_first_url_leads_elsewhere(registry, gateway, form):
    async def only_guids(request):
        schema = {"schema": "{}", "schemaType": "JSON"}
        return web.json_response(schema) if "guids" in request.path else None

    async with gateway_to(registry.url) as elsewhere:
        elsewhere.intercept, gateway.intercept = answering(404, "<html>"), only_guids
        settings = settings_for(f"{elsewhere.url},{gateway.url}")
        assert in_row_order(await form.read(settings, [b"\1" + bytes(16) + b"x"])) == [b"x"]


async def test_schemas_are_compiled_while_waiting_and_never_while_converting(gateway, form, new_id):
    settings, column = settings_for(gateway.url), pa.array([framed(new_id(), b"")])
    with pytest.raises(Unready) as unready:
        form.converter.convert(settings, column)
    await unready.value.prepare()
    assert len(form.prepared) == 1


async def test_unknown_ids_are_asked_for_once_each_and_at_a_bounded_pace(
    gateway, form, monkeypatch
):
    monkeypatch.setattr(cache, "UNKNOWN_BURST_SECONDS", 0.05)
    monkeypatch.setattr(cache, "UNKNOWN_PER_SECOND", 200)
    gateway.intercept = answering(404, {"error_code": 40403})
    records = [framed(UNKNOWN + n % 110, b"") for n in range(330)]
    started = time.monotonic()

    rejected = await form.rejection(settings_for(gateway.url), records)

    assert (len(rejected.rows), len(gateway.requests)) == (330, 110)
    assert time.monotonic() - started >= 0.45


async def test_answers_from_before_a_fault_are_kept(gateway, form):
    async def failing_once(_request):
        status = 503 if len(gateway.requests) == 30 else 404
        return web.json_response({"error_code": 40403}, status=status)

    gateway.intercept, settings = failing_once, settings_for(gateway.url)
    records = [framed(UNKNOWN + n, b"") for n in range(40)]
    with pytest.raises(Transient):
        await form.read(settings, records)
    assert len((await form.rejection(settings, records)).rows) == 40
    assert len(gateway.requests) < 50


async def test_a_batch_may_have_more_schemas_than_the_cache_holds(
    registry, form, new_id, monkeypatch
):
    monkeypatch.setattr(cache, "MAX_SCHEMAS", 2)
    monkeypatch.setattr(cache, "READ_SECONDS", -60)
    settings = settings_for(registry.url + "/")
    records = [framed(new_id(), b"") for _ in range(7)]

    assert len((await form.read(settings, records[:6])).groups) == 6
    await form.read(settings, records[6:])

    with pytest.raises(Unready):
        form.converter.convert(settings, pa.array(records[:1]))
    assert len((await form.read(settings, records)).groups) == 7


async def test_the_cache_is_shared_only_under_the_same_credentials(gateway, form, new_id):
    column, first = pa.array([framed(new_id(), b"")]), settings_for(gateway.url)
    await form.read(first, column.to_pylist())

    assert len(form.converter.convert(settings_for(gateway.url), column)) == len(form.prepared) == 1
    with pytest.raises(Unready):
        form.converter.convert(settings_for(gateway.url, **{"bearer.auth.token": "t"}), column)


async def test_references_come_dependencies_first_in_the_urls_context(registry, form, unique):
    url = f"{registry.url}/contexts/.{unique('context')}"
    register(url, "dir/leaf é?", {"title": "leaf"})
    leaf = ("leaf.json", "dir/leaf é?", 1)
    register(url, "left", {"title": "left"}, references=[leaf])
    register(url, "right", {"title": "right"}, references=[leaf])
    references = [("left.json", "left", 1), ("right.json", "right", 1)]
    number = register(url, "root", {"title": "root"}, references=references)

    await form.read(settings_for(url), [framed(number, b"")])

    [schema] = form.prepared
    assert (json.loads(schema.text), schema.version) == ({"title": "root"}, 1)
    titles = [(name, json.loads(text)["title"]) for name, text in schema.references.items()]
    assert titles == [("leaf.json", "leaf"), ("left.json", "left"), ("right.json", "right")]


def referring(next_subject, **more):
    """Answers with schemas that each refer to one subject."""

    async def intercept(request):
        if request.path.endswith("/versions"):
            return web.json_response([])
        if (subject := next_subject(request.path.split("/")[2])) is None:
            return None
        references = [{"name": subject, "subject": subject, "version": 1}]
        schema = {"schema": "{}", "schemaType": "JSON", "references": references}
        return web.json_response(schema | more)

    return intercept


async def test_references_in_a_cycle_without_end_or_missing(gateway, form, monkeypatch):
    monkeypatch.setattr(client, "MAX_REFERENCES", 20)
    settings = settings_for(gateway.url)

    gateway.intercept = referring({"ids": "a", "a": "b", "b": "a"}.get)
    await form.read(settings, [framed(1, b"")])
    assert list(form.prepared[0].references) == ["b", "a"]

    gateway.intercept = referring(lambda subject: subject + "x")
    with pytest.raises(Fatal, match="more than 20 references"):
        await form.read(settings, [framed(2, b"")])

    gateway.intercept = referring({"ids": "gone"}.get)
    monkeypatch.setattr(cache, "READ_SECONDS", -60)
    with pytest.raises(Fatal, match="version 1 of the subject 'gone'"):
        await form.read(settings, [framed(3, b"")])
    gateway.intercept = referring(lambda _: "gone")
    assert len(await form.read(settings, [framed(3, b"")])) == 1


async def test_a_schema_whose_rules_would_decrypt_is_not_read_unasked(gateway, form):
    rules = {"domainRules": [{"type": "ENCRYPT", "mode": "WRITEREAD"}]}
    gateway.intercept, records = referring(lambda _: "a", ruleSet=rules), [framed(1, b"x")]

    with pytest.raises(Fatal, match="decryption"):
        await form.read(settings_for(gateway.url), records)
    as_stored = settings_for(gateway.url, **{"rule.executors._default_.disabled": "true"})
    assert in_row_order(await form.read(as_stored, records)) == [b"x"]
