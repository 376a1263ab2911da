"""Logging in, TLS, and sessions that freeze or are cut."""

import asyncio
import shutil
import socket
import traceback
from pathlib import Path

import pytest

from tailrace.agents.transfer.probe import probe_database
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.errors import Fatal, Fenced, InvalidConfig, Transient
from tailrace.targets.sql import mysql, postgres
from tailrace.targets.transfer.database import Mark, Move
from tailrace.testing.sandbox.server import HOST, free_port
from tests.support.certificates import issue
from tests.transfer.runs import Run
from tests.transfer.sql.support import TP, changes_to, is_mysql, only, opened, settings_of, store
from tests.transfer.targets.sql import Mysql, Postgresql

FIRST = {TP: Move(None, Mark(1, "topic-id", 0))}


async def refusal(db, keys, kind=Fatal):
    with pytest.raises(kind) as caught:
        async with opened(db, keys):
            pass
    return "".join(traceback.format_exception(caught.value, limit=0))


@only(Postgresql, Mysql)
async def test_a_wrong_password_is_named_but_not_shown(db):
    text = await refusal(db, {"target.password": "hunter2 'я'"})
    assert ("Access denied" if is_mysql(db) else "password authentication failed") in text
    assert "hunter2" not in text


@only(Postgresql)
async def test_the_environment_logs_no_connector_in(db, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", db.server.password)
    assert "password" in await refusal(db, {"target.password": ""})


@only(Postgresql, Mysql)
async def test_the_name_of_a_database_is_only_a_name(db):
    assert "dbname=" in await refusal(db, {"target.database": f"dbname={db.name}"})


@only(Postgresql)
def test_a_path_is_no_host(db, tmp_path):
    with pytest.raises(InvalidConfig, match=r"target\.hosts"):
        opened(db, {"target.hosts": f"{tmp_path}:5432"})


@only(Postgresql)
def test_a_nul_in_the_password_cannot_turn_tls_off(db):
    with pytest.raises(InvalidConfig, match=r"target\.password") as raised:
        opened(db, {"target.password": "hunter2\0"})
    assert "hunter2" not in str(raised.value)


@only(Postgresql, Mysql)
async def test_the_first_host_that_answers_is_used(db):
    dead = f"{HOST}:{free_port()}"
    assert "refused" in await refusal(db, {"target.hosts": dead}, Transient)
    async with opened(db, {"target.hosts": f"{dead},{db.config['target.hosts']}"}) as database:
        assert await database.marks([TP]) == {}


@only(Postgresql, Mysql)
async def test_a_read_only_host_is_waited_for(db):
    if is_mysql(db):
        db.sql("SET GLOBAL read_only = 1")
    else:
        db.sql(f"ALTER DATABASE {db.name} SET default_transaction_read_only = on")
    try:
        assert "is read-only" in await refusal(db, {}, Transient)
    finally:
        if is_mysql(db):
            db.sql("SET GLOBAL read_only = 0")


@only(Postgresql, Mysql)
async def test_a_host_that_never_answers_is_given_up(db, monkeypatch):
    monkeypatch.setattr("tailrace.targets.sql.database.CONNECT_SECONDS", 0.2)
    with socket.create_server((HOST, 0)) as mute:
        keys = {"target.hosts": f"{HOST}:{mute.getsockname()[1]}"}
        assert "no answer" in await refusal(db, keys, Transient)


@only(Postgresql, Mysql)
async def test_tls_checks_the_certificate_and_the_name(db):
    authority = issue("authority")
    identity = issue("server", authority)
    [found] = db.sql("SELECT @@datadir AS d" if is_mysql(db) else "SHOW data_directory")
    [folder] = map(Path, found.values())
    files = {"server.crt": identity.certificate_pem, "server.key": identity.key_pem()}
    files["authority.crt"] = authority.certificate_pem
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)
        shutil.chown(folder / name, folder.stat().st_uid)
    trusting = {"target.tls": "on", "target.tls.ca": authority.certificate_pem}
    if is_mysql(db):
        paths = f"ssl_cert = '{folder}/server.crt', GLOBAL ssl_key = '{folder}/server.key'"
        db.sql(
            f"SET GLOBAL ssl_ca = '{folder}/authority.crt', GLOBAL {paths}",
            "ALTER INSTANCE RELOAD TLS",
        )
    else:
        assert "does not support SSL" in await refusal(db, trusting)
        db.sql("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()")
        while db.sql("SHOW ssl") != [{"ssl": "on"}]:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    try:
        async with opened(db, trusting) as database:
            await store(database, changes_to("t", {"id": [1]}))
        assert db.read("t") == [{"id": 1}]
        for keys in (
            {"target.tls": "on"},
            trusting | {"target.tls.ca": issue("stranger").certificate_pem},
            trusting | {"target.hosts": f"localhost:{db.server.port}"},
        ):
            text = await refusal(db, keys)
            assert "certificate" in text and "target.tls.ca" in text
    finally:
        if not is_mysql(db):
            db.sql("ALTER SYSTEM RESET ssl", "SELECT pg_reload_conf()")


@pytest.fixture
def plain_user(db):
    """The keys of a user with no more rights than the manual asks for."""
    user, password = db.name, db.server.password
    if is_mysql(db):
        rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, CREATE TEMPORARY TABLES, ALTER"
        db.sql(f"CREATE USER {user} IDENTIFIED BY '{password}'")
        db.sql(f"GRANT {rights} ON {db.name}.* TO {user}")
    else:
        db.sql(f"CREATE USER {user} PASSWORD '{password}'")
        db.sql(f"GRANT CREATE ON SCHEMA public TO {user}")
    return {"target.user": user}


@only(Postgresql, Mysql)
async def test_a_missing_right_stops_the_task_and_sets_no_row_aside(db, plain_user):
    changes = changes_to("t", {"id": [1], "amount": [1]})
    async with opened(db, plain_user) as database:
        for _insert_then_update in range(2):
            await store(database, changes)
    db.sql(f"REVOKE INSERT ON {f'{db.name}.*' if is_mysql(db) else 't'} FROM {db.name}")
    async with opened(db, plain_user) as database:
        with pytest.raises(Fatal, match="denied"):
            await store(database, changes)


@only(Postgresql)
async def test_a_new_schema_with_the_users_name_moves_neither_marks_nor_tables(db, plain_user):
    db.sql(f"GRANT CREATE ON DATABASE {db.name} TO {db.name}")
    async with opened(db, plain_user) as first:
        await first.prepare(changes_to("t", {"id": [1]}, namespace=db.name).table)
        async with opened(db, plain_user) as second:
            async with first.step(FIRST):
                pass
            assert await second.marks([TP]) == {TP: FIRST[TP].new}
            await store(second, changes_to("plain", {"id": [1]}))
    assert db.read("public.plain") == [{"id": 1}]


@only(Postgresql)
async def test_a_check_of_the_config_ends_no_tasks_session(db, monkeypatch):
    monkeypatch.setattr(postgres, "GRACE_SECONDS", 0.05)
    run, checks = Run(db), Checklist()
    async with opened(db) as database, database.step({run.tp: FIRST[TP]}):
        await probe_database(settings_of(db), WorkerSettings.parse({})[0], checks)
    assert [check.result for check in checks] == ["ok"]
    assert len(db.read("__tailrace_positions")) == 1


async def test_an_heir_ends_the_session_of_a_frozen_owner(db, plain_user, monkeypatch):
    monkeypatch.setattr(postgres, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(mysql, "GRACE_SECONDS", 0.2)
    stale, fresh = (changes_to("t", {"id": [1], "owner": [name]}) for name in ("old", "heir"))
    async with opened(db, plain_user) as old, opened(db, plain_user) as heir:
        await old.prepare(stale.table)
        with pytest.raises(Transient):
            async with old.step(FIRST) as frozen:
                await frozen.write(stale)
                assert await heir.marks([TP]) == {}
                await heir.prepare(fresh.table)
                async with heir.step(FIRST) as step:
                    await step.write(fresh)
        assert await heir.marks([TP]) == {TP: FIRST[TP].new}
    assert db.read("t") == [{"id": 1, "owner": "heir"}]


async def test_an_heir_waits_for_a_commit_that_is_under_way(db):
    async with opened(db) as old, opened(db) as heir:
        async with old.step(FIRST):
            asking = asyncio.create_task(heir.marks([TP]))
            await asyncio.sleep(0.1)
            assert not asking.done()
        assert await asking == {TP: FIRST[TP].new}
        with pytest.raises(Fenced):
            async with heir.step(FIRST):
                pass


@pytest.mark.slow
@only(Postgresql, Mysql)
async def test_a_write_that_hangs_ends_at_the_timeout_and_keeps_nothing(db):
    changes = changes_to("t", {"id": [1]})
    async with opened(db, {"target.timeout.ms": "1000"}) as database:
        await store(database, changes)
        with db.connect() as other, other.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("INSERT INTO t VALUES (2)")
            with pytest.raises(Transient, match="no answer in 1 s"):
                await store(database, changes_to("t", {"id": [3, 2]}))
            cursor.execute("ROLLBACK")
    assert db.read("t") == [{"id": 1}]


@only(Postgresql, Mysql)
async def test_a_mark_of_a_later_format_is_refused(db):
    async with opened(db) as database:
        async with database.step(FIRST):
            pass
        db.sql("UPDATE __tailrace_positions SET format = 2")
        with pytest.raises(Fatal, match="format version 2"):
            await database.marks([TP])
