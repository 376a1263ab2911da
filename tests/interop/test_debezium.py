"""Real Debezium captures a PostgreSQL table, and a transfer makes its copy."""

import os
from pathlib import Path

import psycopg
import pytest

from tailrace.testing.sandbox import ConnectWorker, Postgres, Worker
from tailrace.testing.sandbox.java import classpath
from tests.support import kafka as client
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

DEBEZIUM = "io.debezium:debezium-connector-postgres:3.3.1.Final"
JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
JSON = "org.apache.kafka.connect.json.JsonConverter"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
ENDLESS = ("infinity", "-infinity")

#: Each type of the source, and its values as text.
VALUES = {
    "boolean": ["t", "f"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "real": ["1.1", "3.4028235e38", "NaN", "-Infinity"],
    "double precision": ["0.1", "1.7976931348623157e308", "5e-324", "NaN", "Infinity"],
    "numeric(10,2)": ["7.90", "-99999999.99", "0"],
    "numeric(38,10)": ["9" * 28 + "." + "9" * 10, "-0.0000000001"],
    "numeric(60,5)": ["9" * 55 + ".00001"],
    # Debezium drops trailing zeros here.
    "numeric": ["1.5", "-1e-20", "1e50", "0"],
    "text": ["", "żółw 🐢 \"'\\\n\t", "null"],
    "varchar(10)": ["short"],
    "bytea": ["\\x", "\\x00ff80"],
    "date": ["2024-02-29", "0001-01-01", "9999-12-31", *ENDLESS],
    "time": ["00:00:00", "23:59:59.999999"],
    "time(3)": ["12:34:56.789"],
    "timetz": ["12:34:56.789012+00"],
    "timestamp": [
        "1969-12-31 23:59:59.999999",
        # Its snapshots move earlier timestamps to the Julian calendar.
        "1583-01-01",
        "9999-12-31 23:59:59.999999",
        *ENDLESS,
    ],
    "timestamp(3)": ["2024-02-29 01:02:03.456", *ENDLESS],
    "timestamptz": [
        "2024-02-29 01:02:03.456789+05:30",
        "9999-12-31 23:59:59.999999+00",
        "12345-01-01 00:00+00",
        *ENDLESS,
    ],
    "interval": ["01:02:03.000004", "-00:00:01.5", "3 days"],
    "uuid": [UUID],
    "jsonb": ['{"a": [1.10, null, 12345678901234567890123]}', "null", '"text"'],
    "xml": ["<a>b</a>"],
    "mood": ["glad"],
    "integer[]": ["{1,NULL,-3}", "{}"],
    "bigint[]": ["{9223372036854775807}"],
    "text[]": ['{"a,b",NULL,""}'],
    "numeric(10,2)[]": ["{7.90,NULL}"],
    "date[]": ["{2024-02-29}"],
    "timestamptz[]": ['{"2024-02-29 01:02:03.456789+00"}'],
    "uuid[]": [f"{{{UUID}}}"],
    "jsonb[]": ['{"{\\"a\\": 1}"}'],
}
#: Where Debezium's schema does not tell the source's type.
COPIED_AS = {
    "numeric(60,5)": "numeric",
    "varchar(10)": "text",
    "time(3)": "time without time zone",
    "timestamp(3)": "timestamp without time zone",
    "mood": "text",
}
#: Values that PostgreSQL stores out of line, from a series `n`.
LARGE = {
    "text": "string_agg(md5(n::text), '')",
    "bytea": "string_agg(sha256(n::text::bytea), '')",
    "jsonb": "jsonb_agg(md5(n::text))",
    "xml": "xmlelement(name a, string_agg(md5(n::text), ''))",
    "integer[]": "array_agg(hashint4(n))",
    "bigint[]": "array_agg(hashint4extended(n, 1))",
    "text[]": "array_agg(md5(n::text))",
    "uuid[]": "array_agg(md5(n::text)::uuid)",
    "jsonb[]": "array_agg(to_jsonb(md5(n::text)))",
}
ROWS = max(map(len, VALUES.values())) + 1


def connect(server, database):
    access = {"host": server.host, "port": server.port, "user": server.user}
    return psycopg.connect(**access, password=server.password, dbname=database, autocommit=True)


def create(source):
    columns = ", ".join(f'"{kind}" {kind}' for kind in VALUES)
    source.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    source.execute(f"CREATE TABLE things (id bigint PRIMARY KEY, n int DEFAULT 7, {columns})")


def insert(source, first):
    """A row for each edge value, one of nulls, and one of large values."""
    places = ", ".join(f"%s::{kind}" for kind in VALUES)
    for row in range(ROWS):
        values = [texts[row] if row < len(texts) else None for texts in VALUES.values()]
        source.execute(f"INSERT INTO things VALUES (%s, NULL, {places})", [first + row, *values])
    names = ", ".join(f'"{kind}"' for kind in LARGE)
    source.execute(
        f"INSERT INTO things (id, {names}) SELECT %s, {', '.join(LARGE.values())}"
        " FROM generate_series(1, 3000) n",
        [first + ROWS],
    )


def change(source):
    insert(source, 100)
    insert(source, 200)
    source.execute("UPDATE things SET n = 1 WHERE id < 200 AND id <> 101")
    source.execute("DELETE FROM things WHERE id IN (200, 201)")
    source.execute("INSERT INTO things (id) VALUES (201)")
    source.execute("UPDATE things SET id = 300 WHERE id = 202")
    source.execute("ALTER TABLE things ADD added text")
    source.execute(f"UPDATE things SET added = 'new' WHERE id IN (1, {ROWS}, {200 + ROWS})")


def capture(server, prefix):
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": server.host,
        "database.port": str(server.port),
        "database.user": server.user,
        "database.password": server.password,
        "database.dbname": server.database,
        "plugin.name": "pgoutput",
        "topic.prefix": prefix,
        "interval.handling.mode": "string",
        **dict.fromkeys(("key.converter", "value.converter"), JSON),
        # Or the converter writes a column's default in place of null.
        "value.converter.replace.null.with.default": "false",
    }


def start(worker, name, config):
    code, answer = worker.request("POST", "/connectors", {"name": name, "config": config})
    assert code == 201, answer


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        with connect(server, server.database) as connection:
            connection.execute("ALTER SYSTEM SET wal_level = logical")
            connection.execute("CREATE DATABASE copy")
        server.stop()
        server.start()
        yield server


@pytest.fixture(scope="module")
def debezium(kafka):
    jars = [Path(jar) for jar in classpath(DEBEZIUM).split(os.pathsep)]
    with ConnectWorker(kafka.bootstrap, {}, jars, JVM, "4.0.0") as worker:
        yield worker


def contents(server, database):
    """By id and column, each value as text."""
    with connect(server, database) as connection:
        connection.execute("SET TimeZone = UTC")
        cursor = connection.execute("SELECT * FROM things LIMIT 0")
        names = [column.name for column in cursor.description]
        texts = ", ".join(f'"{name}"::text' for name in names)
        rows = connection.execute(f"SELECT {texts} FROM things").fetchall()
    return {(row[0], name): text for row in rows for name, text in zip(names, row, strict=True)}


def layout(server, database):
    """Each column's type, and whether it is in the primary key."""
    with connect(server, database) as connection:
        return connection.execute(
            "SELECT attname, format_type(atttypid, atttypmod), attnum = ANY (indkey)"
            " FROM pg_attribute JOIN pg_index ON indrelid = attrelid AND indisprimary"
            " WHERE attrelid = 'things'::regclass AND attnum > 0 ORDER BY attnum"
        ).fetchall()


def test_captured_changes_make_an_identical_table(server, debezium, kafka, unique):
    prefix = unique("shop")
    topic = f"{prefix}.public.things"
    client.create_topic(kafka.bootstrap, topic, partitions=3)

    def await_copy():
        def is_identical():
            with connect(server, "copy") as copy:
                assert copy.execute("SELECT to_regclass('things')").fetchone()[0]
            wanted, found = contents(server, server.database), contents(server, "copy")
            assert not {
                cell: (str(wanted.get(cell, "absent"))[:60], str(found.get(cell, "absent"))[:60])
                for cell in wanted.keys() | found.keys()
                if wanted.get(cell, ...) != found.get(cell, ...)
            }
            return True

        eventually(is_identical, timeout=120, interval=1)

    transfer = {
        "connector.class": "transfer",
        "topics": topic,
        "tasks.max": "2",
        "parser": "debezium",
        "target": "postgresql",
        "target.hosts": f"{server.host}:{server.port}",
        "target.database": "copy",
        "target.user": server.user,
        "target.password": server.password,
        "target.tls": "off",
    }
    with (
        connect(server, server.database) as source,
        Worker(kafka.bootstrap, group=prefix) as worker,
    ):
        create(source)
        insert(source, 0)
        start(debezium, f"{prefix}-capture", capture(server, prefix))
        start(worker, prefix, transfer)
        await_copy()
        change(source)
        await_copy()

    with connect(server, "copy") as copy:
        tables = copy.execute("SELECT tablename FROM pg_tables WHERE tablename LIKE '%unparsed'")
        for (name,) in tables.fetchall():
            assert copy.execute(f'SELECT reason FROM "{name}"').fetchall() == []
    assert layout(server, "copy") == [
        (name, COPIED_AS.get(name, kind), is_key)
        for name, kind, is_key in layout(server, server.database)
    ]
    # Or nothing above has met a placeholder.
    records = client.read_to_end(kafka.bootstrap, topic)
    assert any(b"__debezium_unavailable_value" in (each.value() or b"") for each in records)
