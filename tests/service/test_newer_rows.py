"""What a newer release has stored: added fields are kept, and a later format is refused by name."""

import faust
import orjson
import pytest

from tailrace.agents import commands, stored
from tailrace.agents.commands import Refusal, RefusalNotice, submit
from tailrace.agents.ledger import Ledger
from tailrace.agents.mirror.origins import Declarer, Origins, Route, Span
from tailrace.agents.publish import marks
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.service.connectors import Connectors
from tailrace.service.transfers import _holding
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.vault import Entry, entry_of
from tailrace.targets.iceberg.receipts import Receipts
from tailrace.targets.iceberg.stamps import Stamp
from tailrace.targets.publish.tail import Mark
from tailrace.wire import log

TP = TopicPartition("t", 0)
NEW = {"later": {"a": [1]}}


@pytest.fixture
async def cluster():
    settings, _ = WorkerSettings.parse({"bootstrap.servers": "127.0.0.1:1"})
    cluster = Cluster(faust.App("test"), settings)
    cluster.workers = ("http://w:1/x",)
    return cluster


def take(cluster, name, **fields):
    row = Spec(name=name, revision=1).model_dump() | fields
    cluster.specs._take([(orjson.dumps([name, 1]), orjson.dumps(row))], 1)
    return cluster.specs[name]


async def test_a_spec_keeps_added_fields_at_every_depth(cluster):
    spec = take(cluster, "a", move={"format": 1, **NEW}, **NEW)
    changed = spec.model_copy(update={"move": spec.move.model_copy(update={"phase": "leaving"})})
    row = orjson.loads(changed.encode())
    assert row["later"] == row["move"]["later"] == NEW["later"]
    entry = _holding(Entry(endpoint={"format": 1, "fields": {}, **NEW}, **NEW), {"a": 1})["entry"]
    assert entry["later"] == entry["endpoint"]["later"] == NEW["later"]


@pytest.mark.parametrize("fields", [{"format": 2}, {"move": {"format": 2, "phase": "other"}}])
async def test_a_row_of_a_later_format_is_named_and_never_overwritten(cluster, fields):
    row = take(cluster, "secret/a", **fields)
    assert "format version 2" in Connectors(cluster).status(row.name)["connector"]["trace"]
    with pytest.raises(Fatal, match="format version 2"):
        entry_of(row)
    with pytest.raises(Refusal, match="format version 2"):
        await submit(cluster, row)


async def test_the_sender_of_a_refused_command_is_told_why(cluster, monkeypatch):
    commands.add_command_agent(cluster)

    async def refuse(_topic, _key, command):
        notice = RefusalNotice(command=commands.fingerprint(command), reason="format version 2")
        cluster.statuses._take([(b'{"refusal":null}', notice.encode())], 1)

    monkeypatch.setattr(commands, "append", refuse)
    monkeypatch.setattr(commands, "RESEND_SECONDS", 0.01)
    with pytest.raises(Refusal, match="format version 2"):
        await submit(cluster, Spec(name="a"))


async def test_a_position_keeps_added_fields_as_it_moves():
    pending = {"end": 9, "detail": {}, "rules": "r", **NEW}
    metadata = stored.encode(offset=1, pending=pending, **NEW).decode()

    async def save(positions):
        saved.update(orjson.loads(stored.encode(**stored.position_fields(positions[TP]))))

    saved, position = {}, stored.from_metadata(TP, metadata)
    await Ledger("a", "r", {TP: position}, save).commit({TP: 5})
    assert saved == {"tailrace": 1, "offset": 5, "pending": pending, **NEW}
    assert stored.position_fields(position.rewound_to(0))["later"] == NEW["later"]
    assert not stored.position_from({"tailrace": 1, "offset": 1, "at": 2.0}).unknown
    with pytest.raises(Fatal, match="topic t partition 0 has format version 2"):
        stored.from_metadata(TP, '{"tailrace":2}')


async def test_a_mirrors_declaration_keeps_added_fields(monkeypatch):
    async def write(_cluster, _topic, pairs):
        written.extend(orjson.loads(value) for _, value in pairs)

    written, origins, route = [], Origins(None), Route("s", "c", (Span(0, "s", True),))
    monkeypatch.setattr(log, "write", write)
    fields = route._asdict() | {"spans": [route.spans[0]._asdict() | NEW]} | NEW
    origins._take([(orjson.dumps(["g", "route", *TP]), stored.encode(**fields))])
    assert origins.routes(TP, "c") == {"g": route}
    await origins.declare(Declarer("g", "east"), None, {TP: route._replace(is_two_way=True)})
    assert written[0]["is_two_way"] and written[0]["later"] == NEW["later"]


def test_stamps_receipts_and_marks_keep_added_fields():
    earlier = orjson.dumps({"version": 1, "offsets": {"t/0": 1}, **NEW}).decode()
    stamp = orjson.loads(Stamp({"t/0": 2}).encode(earlier))
    assert (stamp["offsets"], stamp["later"]) == ({"t/0": 2}, NEW["later"])
    assert Receipts({"version": 1, **NEW}, "t/0", None).to_store(0)["later"] == NEW["later"]
    fields = marks._fields(Mark(5)) | NEW
    assert marks._fields(marks._mark(fields)) == fields
