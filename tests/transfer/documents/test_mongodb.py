"""What only MongoDB does."""

import traceback

import pytest

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.mongodb.statements import PIECES, VERSION
from tailrace.targets.mongodb.steps import Writer
from tailrace.testing.sandbox import MongoDb
from tests.support.certificates import issue
from tests.transfer.documents.stores import (
    TP,
    begin,
    changes_of,
    connect,
    json_column,
    store,
    stored,
)
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, Run
from tests.transfer.targets.mongodb import MongoReplicaSet

pytestmark = pytest.mark.slow
MB = 1 << 20


async def test_only_a_standalone_server_gets_a_version_field(mongo):
    await store(mongo, {"id": [1]})
    [row] = mongo.read(mongo.name)
    assert set(row) == {"_id", "id"} | ({VERSION} if mongo.server.standalone else set())


@pytest.mark.parametrize("appends", [True, False])
async def test_a_document_over_16_mb_is_refused_alone(mongo, appends):
    texts = ["a", "b" * 16 * MB, "c" * (16 * MB - 200)]
    refused = await store(mongo, {"id": range(3), "v": texts}, appends=appends)
    assert list(refused) == [1] and "16 MB" in refused[1]
    assert {key: len(text) for key, text in stored(mongo, "v").items()} == {0: 1, 2: len(texts[2])}


async def test_a_record_over_16_mb_is_set_aside_whole(mongo):
    run, line = Run(mongo), b'{"id":1,"v":"%s"}' % (b"x" * 17 * MB)
    run.send(line, {"id": 2, "v": "y"})
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,v:utf8"})
    assert run.rows("id") == [2]
    assert run.rows("unparsed_row", suffix="_unparsed") == [{"format": 1, "pieces": 18}]
    assert b"".join(each["data"] for each in mongo.database[PIECES].find().sort("_id.n")) == line


async def test_a_document_that_a_kept_value_makes_too_large_is_set_aside(mongo):
    run = Run(mongo)
    run.change("c", 1, a="x" * 9 * MB, b="")
    await run.deliver(DEBEZIUM)
    run.change("u", 1, a=UNAVAILABLE, b="y" * 9 * MB)
    await run.deliver(DEBEZIUM)
    assert run.rows("b") == [""]
    assert "16 MB" in run.rows("reason", suffix="_unparsed")[0]


@pytest.mark.parametrize("appends", [True, False])
async def test_the_deepest_json_that_is_sent_is_stored(mongo, appends):
    deep = json_column(*("[" * levels + "]" * levels for levels in (99, 100)))
    assert list(await store(mongo, {"id": [0, 1], "$v": deep}, appends=appends)) == [1]
    assert list(stored(mongo, "$v")) == [0]


async def test_a_validator_refuses_rows_without_quoting_them(mongo):
    mongo.database.create_collection(mongo.name, validator={"v": {"$ne": "hunter2"}})
    texts = ["hunter2" if number % 7 == 3 else "ok" for number in range(100)]
    refused = await store(mongo, {"id": range(100), "v": texts})
    assert list(refused) == list(range(3, 100, 7))
    assert "validator" in refused[3] and "hunter2" not in refused[3]
    assert list(stored(mongo, "v").values()) == ["ok"] * 86


async def test_a_second_unique_index_gets_the_changes_in_source_order(mongo):
    run = Run(mongo)
    mongo.database[run.topic].create_index("amount", unique=True)
    run.send({"id": 1, "amount": 1}, {"id": 2, "amount": 2})
    await run.deliver(UPSERTS)
    run.send(*({"id": k, "amount": v} for k, v in [(1, 9), (2, 1), (1, 2), (3, 1)]))
    await run.deliver(UPSERTS)
    assert run.rows("id", "amount") == [(1, 2), (2, 1)]
    assert run.rows("_offset", suffix="_unparsed") == [5]


async def test_a_unique_index_drops_repeated_events_in_few_writes(mongo, monkeypatch):
    run, send, sent = Run(mongo), Writer.send, []

    def counted(writer, collection, command, statements):
        sent.append(len(statements))
        return send(writer, collection, command, statements)

    monkeypatch.setattr(Writer, "send", counted)
    mongo.database[run.topic].create_index("id", unique=True)
    repeats = range(25, 1000, 25)
    run.send(*({"id": n - (n in repeats), "amount": n} for n in range(1000)))
    await run.deliver(APPENDS)
    assert run.rows("_offset", suffix="_unparsed") == list(repeats)
    assert run.rows("amount") == [n for n in range(1000) if n not in repeats]
    assert sum(sent) < 10_000


async def test_a_row_that_loses_a_race_to_create_its_document_is_written(standalone, monkeypatch):
    """The server answers so when an old owner's upsert of the same new key is a moment ahead."""
    send = Writer.send

    async def lose_the_race(*_):
        monkeypatch.setattr(Writer, "send", send)
        standalone.database[standalone.name].insert_one({"_id": "1", "id": 1, "v": "", VERSION: 1})
        return {"writeErrors": [{"index": 0, "code": 11000, "keyPattern": {"_id": 1}}]}

    monkeypatch.setattr(Writer, "send", lose_the_race)
    assert await store(standalone, {"id": [1], "v": ["heir"]}) == {}
    assert stored(standalone, "v") == {1: "heir"}


async def test_an_open_transaction_of_an_old_owner_does_not_hold_up_its_heir(replica_set):
    changes = changes_of({"id": [1], "v": ["old"]}, replica_set.name)
    async with connect(replica_set) as database:
        with pytest.raises(Transient):
            async with await begin(database, changes) as step:
                await step.write(changes)
                await store(replica_set, {"id": [1], "v": ["heir"]})
    assert stored(replica_set, "v") == {1: "heir"}


async def test_the_role_read_write_is_enough(mongo):
    mongo.database.command("createUser", "w", pwd="пароль:@/", roles=["readWrite"])
    mongo.config |= {"target.user": "w", "target.password": "пароль:@/"}
    del mongo.config["target.auth.source"]
    for text in "ab":
        await store(mongo, {"id": [1], "v": [text]})
    assert stored(mongo, "v") == {1: "b"}


@pytest.mark.parametrize(
    ("password", "message"), [("hunter2-no", "refused the login"), ("hunter2", "readWrite")]
)
async def test_a_refused_user_is_told_why(replica_set, password, message, caplog):
    caplog.set_level("INFO")
    replica_set.database.command("createUser", "r", pwd="hunter2", roles=["read"])
    replica_set.config |= {"target.user": "r", "target.password": password}
    del replica_set.config["target.auth.source"]
    with pytest.raises(Fatal, match=message) as raised:
        await store(replica_set, {"id": [1]})
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


async def test_tls_verifies_the_server():
    authority = issue("authority")
    identity = issue("server", authority)
    with MongoDb(standalone=True, tls=identity.key_pem() + identity.certificate_pem) as server:
        target = MongoReplicaSet(lambda _: server, "tls")
        target.close()
        async with connect(target, tls="true", tls_ca=authority.certificate_pem) as database:
            assert await database.marks([TP]) == {}
        with pytest.raises(Fatal, match="not trusted"):
            async with connect(target, tls="true", tls_ca=issue("other").certificate_pem):
                pass
