"""A transfer into PostgreSQL through a real worker: its interfaces, and a takeover."""

import json
import secrets

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, TopicPartition

from tailrace.app.cli import main
from tailrace.config.secrets import MASK
from tailrace.testing.sandbox.server import HOST, free_port, write_properties
from tests.support import kafka as client
from tests.support.waiting import eventually
from tests.transfer.targets.sql import Postgresql

MILLIS = 1_700_000_000_123


@pytest.fixture
def target(request):
    target = Postgresql(request.getfixturevalue, f"t_{secrets.token_hex(4)}")
    yield target
    target.close()


@pytest.fixture
def config(kafka, target):
    client.create_topic(kafka.bootstrap, target.name)
    keys = {"name": target.name, "connector.class": "transfer", "topics": target.name}
    return keys | target.config | {"parser": "json", "parser.fields": "id:int64:key,amount:int64"}


def tables(target):
    return target.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")


def test_targets_are_listed_and_their_keys_are_reviewed(worker, config, target):
    listed = worker.request("GET", "/connector-plugins?connectorsOnly=false")[1]
    kinds = {(plugin["class"], plugin["type"]) for plugin in listed}
    assert {("transfer", "sink"), ("postgresql", "target"), ("iceberg", "target")} <= kinds
    keys = worker.request("GET", "/connector-plugins/target:postgresql/config")[1]
    assert {key["name"]: key["type"] for key in keys}["target.password"] == "PASSWORD"

    def errors(changes):
        route = "/connector-plugins/transfer/config/validate"
        status, reply = worker.request("PUT", route, config | changes)
        assert status == 200 and target.server.password not in json.dumps(reply)
        return [each["value"]["name"] for each in reply["configs"] if each["value"]["errors"]]

    assert errors({}) == []
    for name, value in (
        ("target", ""),
        ("target", "postgres-ish"),
        ("target.hosts", ""),
        ("target.pasword", "other"),
        ("transfer.id", "__tailrace-group"),
    ):
        assert errors({name: value}) == [name]


def test_validate_and_preview_change_nothing(worker, kafka, config, target, tmp_path):
    def tailrace(verb, changes):
        file = write_properties(tmp_path / "transfer.properties", config | changes)
        return CliRunner().invoke(main, [verb, str(file)], env={"TAILRACE_URL": worker.url})

    client.produce(kafka.bootstrap, target.name, [b'{"id":1,"amount":2}', None, b'{"id":"x"}'])
    assert tailrace("validate", {}).exit_code == 0
    refused = tailrace("validate", {"target.password": "not-the-password"})
    assert refused.exit_code == 3 and "not-the-password" not in refused.output
    assert "password authentication failed" in refused.stdout

    shown = tailrace("preview", {"parser.system.columns": "false"})
    lines = shown.stdout.splitlines()
    assert [line.split()[-1] for line in lines if " partition 0 offset " in line] == [
        "written",
        "dropped",
        "bad",
    ]
    assert f'  upsert  {target.name} {{"id":1,"amount":2}}' in lines and shown.exit_code == 3
    assert f"  reject  {target.name}_unparsed" in shown.stdout
    assert tables(target) == []


@pytest.mark.slow
def test_a_password_comes_from_a_provider_and_no_secret_is_shown(
    new_worker, kafka, config, target, tmp_path
):
    (tmp_path / "password").write_text(target.server.password)
    properties = {"config.providers": "dir", "config.providers.dir.class": "directory"}
    properties["config.providers.dir.param.allowed.paths"] = tmp_path
    client.produce(kafka.bootstrap, target.name, [b'{"id":1}'])
    route = f"/connectors/{target.name}/config"
    with new_worker(properties=properties) as worker:
        provided = config | {"target.password": f"${{dir:{tmp_path}:password}}"}
        assert worker.request("PUT", route, provided)[1]["config"] == provided
        eventually(lambda: len(target.read(target.name)) == 1)
        shown = worker.request("PUT", route, config)[1]["config"]
        assert shown == config | {"target.password": MASK}
        assert worker.request("PUT", route, shown | {"tasks.max": "2"})[0] == 200
        assert worker.request("PUT", route, shown | {"target.hosts": "127.0.0.1:1"})[0] == 400

        function = {"function.url": f"http://{HOST}:{free_port()}/", "function.token": "hunter2"}
        for keys, cause in (
            ({"target.password": "hunter2"}, "password authentication failed"),
            (function | {"function.retries": "0"}, "the function cannot be reached"),
        ):
            assert worker.request("PUT", route, config | keys)[0] == 200

            def shows(cause=cause):
                status = json.dumps(worker.request("GET", f"/connectors/{target.name}/status")[1])
                assert cause in status
                return status

            assert "hunter2" not in eventually(shows)
            client.produce(kafka.bootstrap, target.name, [b'{"id":2}'])
        log = worker.log_path.read_text()
        assert target.server.password not in log and "hunter2" not in log


def test_a_yandex_transfer_is_taken_over_from_its_group_into_its_tables(
    worker, kafka, config, target
):
    """It died after it had written offsets 0 to 4, and committed only those before 2."""
    name, transfer_id = target.name, f"dtt{secrets.token_hex(8)}"
    values = [b'{"id":%d,"amount":%d}' % (n, n) for n in range(7)]
    values[3], values[6] = b"broken", b'{"id":6,"amount":40000}'
    client.produce(kafka.bootstrap, name, [{"value": v, "timestamp": MILLIS} for v in values])
    system = "_timestamp timestamp, _partition bytea, _offset bigint, _idx bigint"
    key = "_timestamp, _partition, _offset, _idx"
    place = f"""'{{"partition":0,"topic":"{name}"}}'"""
    target.sql(
        f"CREATE TABLE {name} (id bigint, amount smallint, {system}, PRIMARY KEY (id, {key}))",
        f"CREATE TABLE {name}_unparsed"
        f" ({system}, unparsed_row bytea, reason bytea, PRIMARY KEY ({key}))",
        # Offsets 0 and 1 have been changed since, which a replay of them would undo.
        f"INSERT INTO {name} SELECT n, CASE WHEN n < 2 THEN -1 ELSE n END,"
        f" '2023-11-14 22:13:20.123', {place}, n, 1 FROM unnest(ARRAY[0, 1, 2, 4]) n",
        f"INSERT INTO {name}_unparsed VALUES (now(), {place}, 3, 1, 'broken', 'theirs')",
    )

    def layout():
        return target.sql(
            "SELECT table_name || column_name || data_type FROM information_schema.columns"
            f" WHERE table_name LIKE '{name}%'"
            f" UNION SELECT indexdef FROM pg_indexes WHERE tablename LIKE '{name}%' ORDER BY 1"
        )

    def await_offset(offset):
        eventually(lambda: client.group_offsets(kafka.bootstrap, transfer_id)[name, 0] == offset)

    before = layout()
    theirs = Consumer(client.client_config(kafka.bootstrap) | {"group.id": transfer_id})
    theirs.commit(offsets=[TopicPartition(name, 0, 2)], asynchronous=False)
    theirs.close()
    route, config = f"/connectors/{name}", config | {"transfer.id": transfer_id}
    shown = worker.request("POST", "/connector-previews", {"config": config, "from": "position"})[1]
    assert shown["records"][0]["offset"] == 2
    assert worker.request("PUT", f"{route}/config", config)[0] == 201
    await_offset(7)
    rows = sorted((row["id"], row["amount"]) for row in target.read(name))
    assert rows == [(0, -1), (1, -1), (2, 2), (4, 4), (5, 5)]
    unparsed = sorted((r["_offset"], r["unparsed_row"]) for r in target.read(f"{name}_unparsed"))
    assert unparsed == [(3, b"broken"), (6, values[6])]
    assert layout() == before

    assert worker.request("PUT", f"{route}/stop")[0] in (202, 204)
    status, reply = worker.request("POST", f"{route}/offsets/seek", {"to": "earliest"})
    assert status == 200 and "applied again" in reply["message"]
    worker.request("PUT", f"{route}/resume")
    await_offset(7)
    assert sorted(row["amount"] for row in target.read(name)) == [0, 1, 2, 4, 5]
    assert len(target.read(f"{name}_unparsed")) == 2

    # As a restore to before the takeover would.
    target.sql("DROP TABLE __tailrace_positions")
    worker.request("POST", f"{route}/restart?includeTasks=true")

    def is_noticed():
        [task] = worker.request("GET", f"{route}/status")[1]["tasks"]
        assert task["state"] == "FAILED" and "restored to an earlier state" in task["trace"]

    eventually(is_noticed)
