"""The stored connector, on a worker."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from tailrace.testing.sandbox import Kafka, Worker
from tests.support.kafka import create_topic, partitions_of, read_to_end
from tests.support.waiting import eventually

FILE_STREAM = "org.apache.kafka.connect.file.FileStreamSourceConnector"
TRANSFORMS = "org.apache.kafka.connect.transforms."
QUICK = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("followed")


@pytest.fixture(scope="module")
def worker(kafka, unique, folder):
    with Worker(kafka.bootstrap, unique("cluster"), {"tailrace.file.paths": folder}) as started:
        yield started


@pytest.fixture
def connect(worker, unique):
    made = []

    def create(topic, keys=(), **more):
        name, config = unique("in"), {"connector.class": "publish", "topic": topic, **dict(keys)}
        status, reply = worker.request(
            "POST", "/connectors", {"name": name, "config": config, **more}
        )
        assert status == 201, reply
        made.append(f"/connectors/{name}")
        return made[-1]

    yield create
    for path in made:
        worker.request("DELETE", path)


@pytest.fixture
def file(folder, unique):
    return folder / f"{unique('app')}.log"


def post(worker, path, body, kind="application/json", **headers):
    with closing(HTTPConnection("127.0.0.1", worker.port, timeout=90)) as client:
        client.request("POST", f"{path}/records", body, {"Content-Type": kind, **headers})
        response = client.getresponse()
        return response.status, json.loads(response.read())


def append(file, text):
    with file.open("a") as stream:
        stream.write(text)


def task(worker, path):
    return next(iter(worker.request("GET", f"{path}/status")[1]["tasks"]), {})


def at(file, position):
    offset = None if position is None else {"position": position}
    return {"offsets": [{"partition": {"filename": str(file)}, "offset": offset}]}


def test_posted_records_are_in_kafka_when_the_answer_comes(worker, connect, topic):
    path = connect(topic.name, {"key.field": "id"})
    for body, kind, count in [
        (b'{\n "id": 1,\n "n": 12345678901234567890.10\n}', "application/json", 1),
        (b'[{"id": 2, "n": "],"}, {"id": 3, "n": [1]}]', "application/json", 2),
        (b'{"id":4,"n":4}\r\n{"id":5,"n":5}', "application/x-ndjson", 2),
        ("id;n\r\n6;é\r\n".encode("cp1252"), "text/csv; charset=windows-1252", 1),
        (b"[]", "application/json", 0),
    ]:
        assert post(worker, path, body, kind) == (
            200,
            {"published": count, "failed": 0, "failures": []},
        )
    numbers = ["12345678901234567890.10", '"],"', "[1]", "4", "5", '"é"']
    expected = [(str(key), f'{{"n":{n}}}') for key, n in enumerate(numbers, 1)]
    eventually(
        lambda: [(m.key().decode(), m.value().decode()) for m in topic.messages()] == expected
    )


@pytest.mark.parametrize("tolerance", ["none", "all"])
def test_each_failed_record_of_a_request_is_reported(worker, connect, new_topic, tolerance):
    topic = new_topic(1, {"cleanup.policy": "compact"})
    path = connect(topic.name, {"key.field": "id", "errors.tolerance": tolerance})
    code, count = (422, 0) if tolerance == "none" else (200, 1)
    status, reply = post(worker, path, b'{"id":1,"n":1}\nnonsense\n7\n', "application/x-ndjson")
    assert (status, reply["published"]) == (code, count)
    assert [each["line"] for each in reply["failures"]] == [2, 3]
    status, reply = post(worker, path, b'[{"id":2,"n":2},{"n":"no key"}]')
    assert (status, reply["published"], reply["failures"][0]["line"]) == (code, count, 2)
    assert "Kafka refuses it" in reply["failures"][0]["reason"]
    assert post(worker, path, b'{"id":3,"n":3}')[0] == 200
    eventually(lambda: topic.values() == ['{"n":1}', '{"n":2}'] * count + ['{"n":3}'])


@pytest.mark.slow
def test_a_refused_request_does_not_spoil_those_beside_it(worker, connect, new_topic):
    topic = new_topic(1, {"cleanup.policy": "compact"})
    path = connect(topic.name, {"key.field": "id"})

    def send(number):
        rows = [{"id": number, "n": number}, {"id": number if number % 5 else None, "n": number}]
        return post(worker, path, json.dumps(rows).encode())[0]

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(send, range(30))) == [200 if n % 5 else 422 for n in range(30)]
    expected = sorted([n for n in range(30) if n % 5] * 2)
    eventually(lambda: sorted(json.loads(value)["n"] for value in topic.values()) == expected)


@pytest.mark.slow
def test_requests_with_no_key_take_turns_among_the_partitions(worker, connect, new_topic):
    topic = new_topic(2)
    path = connect(topic.name)
    for _ in range(3):
        assert post(worker, path, b"x\n" * 3000, "text/plain")[0] == 200
    eventually(lambda: {message.partition() for message in topic.messages()} == {0, 1})


def test_requests_that_cannot_be_served_say_why(worker, connect, topic):
    path = connect(topic.name, {"key.field": "id"})
    for status, words, *request in [
        (404, "not found", "/connectors/nobody", b"{}"),
        (400, "Content-Type", path, b"a=1", "application/x-www-form-urlencoded"),
        (400, "charset", path, b"a", "text/csv; charset=zip"),
        (400, "not a JSON array", path, b'[{"id": 1}'),
        (400, "no field id", path, b'{"n": 1}'),
        (413, "size", path, b" " * 300_000),
        (409, "does not exist", connect("absent"), b"{}"),
        (409, "PAUSED", connect(topic.name, initial_state="PAUSED"), b"{}"),
    ]:
        found, reply = post(worker, *request)
        assert (found, words in reply["message"]) == (status, True), reply
    assert topic.values() == []
    config = {"connector.class": "publish", "topic": "t", "input.format": "parquet"}
    assert worker.request("PUT", "/connectors/refused/config", config)[0] == 400


@pytest.mark.slow
def test_file_stream_source_goes_on_from_connects_position(worker, connect, file, kafka, unique):
    append(file, "done\nfirst\n\nhal")
    name = unique("lines")
    keys = {"connector.class": FILE_STREAM, "file": str(file), "batch.size": "100"}
    keys |= {
        "topic.creation.default.partitions": "2",
        "topic.creation.default.replication.factor": "1",
    }
    path = connect(name, keys, initial_state="STOPPED")

    def await_offsets(position):
        eventually(lambda: worker.request("GET", f"{path}/offsets")[1] == at(file, position))

    assert worker.request("GET", f"{path}/offsets") == (200, {"offsets": []})
    assert worker.request("PATCH", f"{path}/offsets", at("/another", 5))[0] == 400
    assert worker.request("PATCH", f"{path}/offsets", at(file, -1))[0] == 400
    assert worker.request("PATCH", f"{path}/offsets", at(file, 5))[0] == 200
    worker.request("PUT", f"{path}/resume")
    await_offsets(12)
    assert worker.request("DELETE", f"{path}/offsets")[0] == 400
    append(file, "f\n")
    await_offsets(17)
    assert partitions_of(kafka.bootstrap, name) == [0, 1]
    expected = [(None, b"first"), (None, b""), (None, b"half")]
    eventually(
        lambda: [(m.key(), m.value()) for m in read_to_end(kafka.bootstrap, name)] == expected
    )
    assert post(worker, path, b"{}")[0] == 409

    worker.request("PUT", f"{path}/stop")
    status, reply = worker.request("DELETE", f"{path}/offsets?dryRun=true")
    assert (status, reply["changes"][0]["repeats"]) == (200, 17)
    assert worker.request("DELETE", f"{path}/offsets")[0] == 200
    worker.request("PUT", f"{path}/resume")
    eventually(lambda: len(read_to_end(kafka.bootstrap, name)) == 7)


def test_file_stream_source_transforms_and_converts_as_connect_does(worker, connect, file, topic):
    append(file, "foo\nbär\n")
    keys = {"connector.class": "FileStreamSource", "file": str(file), "transforms": "map,add,route"}
    keys["value.converter"] = "org.apache.kafka.connect.json.JsonConverter"
    for alias, kind, own in [
        ("map", "HoistField$Value", {"field": "line"}),
        ("add", "InsertHeader", {"header": "from", "value.literal": "file"}),
        ("route", "RegexRouter", {"regex": "before", "replacement": topic.name}),
    ]:
        keys |= {
            f"transforms.{alias}.{k}": v for k, v in {"type": TRANSFORMS + kind, **own}.items()
        }
    connect("before", keys)
    field = {"type": "string", "optional": False, "field": "line"}
    schema = {"type": "struct", "fields": [field], "optional": False}
    expected = [{"schema": schema, "payload": {"line": line}} for line in ("foo", "bär")]
    eventually(lambda: [*map(json.loads, topic.values())] == expected)
    assert topic.messages()[0].headers() == [("from", b"file")]


@pytest.mark.slow
@pytest.mark.parametrize("bad", ["2,2,2", ",no key"])
def test_a_bad_row_stops_the_task_just_before_it(worker, connect, file, new_topic, bad):
    topic = new_topic(1, {"cleanup.policy": "compact"})
    append(file, f"id,n\n1,1\n{bad}\n3,3\n")
    keys = {"file": str(file), "input.format": "csv", "format": "csv", "key.field": "id"}
    path = connect(topic.name, keys)
    eventually(lambda: task(worker, path).get("state") == "FAILED")
    assert f"line 3 of {file}" in task(worker, path)["trace"]
    eventually(lambda: topic.values() == ["1"])
    assert worker.request("PATCH", f"{path}/config", {"errors.tolerance": "all"})[0] == 200
    eventually(lambda: topic.values() == ["1", "3"])
    eventually(lambda: f"skips in {file} line 3" in worker.log_path.read_text())


@pytest.mark.slow
def test_a_restart_before_a_line_with_no_key_changes_nothing(worker, connect, file, topic):
    append(file, '{"id":1,"n":1}\n')
    path = connect(topic.name, {"file": str(file), "input.format": "jsonl", "key.field": "ID"})
    eventually(topic.values)
    worker.request("PUT", f"{path}/stop")
    eventually(lambda: not task(worker, path))
    append(file, '{"n":2}\n')
    worker.request("PUT", f"{path}/resume")
    eventually(lambda: len(topic.values()) == 2 or task(worker, path).get("state") == "FAILED")
    append(file, '{"id":3,"n":3}\n')
    assert task(worker, path).get("state") != "FAILED"
    eventually(lambda: [message.key() for message in topic.messages()] == [b"1", None, b"3"])


def test_only_files_that_the_worker_lists_are_followed(worker, folder, file, tmp_path):
    (outside := tmp_path / "outside.log").write_text("not for connectors\n")
    file.symlink_to(outside)
    for path in (outside, file, folder / ".." / tmp_path.name / outside.name, ""):
        config = {"connector.class": FILE_STREAM, "topic": "t", "file": str(path)}
        status, reply = worker.request("PUT", "/connectors/refused/config", config)
        assert status == 400
        assert ("tailrace.file.paths" if path else "file: is required") in reply["message"]


@pytest.mark.slow
def test_posting_needs_the_token_and_outlasts_an_outage(unique):
    env = {"TAILRACE_API_TOKEN": "w" * 32, "TAILRACE_API_READ_TOKEN": "r" * 32}
    full, reader = ({"Authorization": f"Bearer {token}"} for token in env.values())
    with Kafka() as kafka, Worker(kafka.bootstrap, unique("cluster"), env=env) as worker:
        create_topic(kafka.bootstrap, "t")
        config = {"connector.class": "publish", "topic": "t"}
        config["producer.override.delivery.timeout.ms"] = "2000"
        with closing(HTTPConnection("127.0.0.1", worker.port)) as client:
            client.request("PUT", "/connectors/in/config", json.dumps(config), full)
            assert client.getresponse().status == 201

        def send(number, headers):
            return post(worker, "/connectors/in", b'{"n":%d}' % number, **headers)[0]

        assert [send(0, {}), send(0, reader), send(1, full)] == [401, 403, 200]
        kafka.kill()
        assert send(2, full) == 503
        kafka.start()
        eventually(lambda: send(3, full) == 200)
        expected = [b'{"n":1}', b'{"n":3}']
        eventually(lambda: [m.value() for m in read_to_end(kafka.bootstrap, "t")] == expected)


@contextmanager
def writing(file, lines):
    """It rotates the file now and then."""
    stop = threading.Event()

    def write():
        while not stop.wait(0.01):
            new = [str(len(lines) + number) for number in range(20)]
            append(file, "".join(f"{line}\n" for line in new))
            lines.extend(new)
            if len(lines) % 6000 == 0:
                file.rename(f"{file}.{len(lines)}")

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writer.result()


@pytest.mark.slow
def test_kills_and_freezes_lose_and_double_no_line(kafka, unique, folder, file, topic):
    group, lines = unique("cluster"), []
    keys = QUICK | {"tailrace.file.paths": folder}
    config = {"connector.class": FILE_STREAM, "topic": topic.name, "file": str(file)}
    path = f"/connectors/{unique('in')}"

    def await_more():
        before = len(topic.messages())
        eventually(lambda: len(topic.messages()) > before + 500, timeout=120, interval=0.5)

    def owner():
        eventually(lambda: task(one, path).get("state") == "RUNNING")
        return one if task(one, path)["worker_id"].endswith(f":{one.port}") else two

    with Worker(kafka.bootstrap, group, keys) as one, Worker(kafka.bootstrap, group, keys) as two:
        assert one.request("PUT", f"{path}/config", config)[0] == 201
        with writing(file, lines):
            await_more()
            (victim := owner()).freeze()
            time.sleep(3)
            await_more()
            victim.thaw()
            await_more()
            (victim := owner()).kill()
            await_more()
            victim.start()
            await_more()
        eventually(lambda: len(topic.messages()) >= len(lines), timeout=120, interval=0.5)
        assert topic.values() == lines
