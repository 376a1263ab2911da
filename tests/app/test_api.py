import http.client
import json
from contextlib import closing
from urllib.parse import quote

import pytest

from tailrace.config.secrets import MASK
from tests.support.kafka import produce
from tests.support.waiting import eventually

SECRETS = {
    "probe.pin": "pin-8Kd2",
    "probe.endpoint": "https://me:url-9Xq1@store.test/a?password=query-3Zt7",
    "vendor.api.token": "token-5Hh4",
}
SECRET_TEXTS = ("pin-8Kd2", "url-9Xq1", "query-3Zt7", "token-5Hh4")


def raw(worker, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection("127.0.0.1", worker.port, timeout=30)) as client:
        client.request(method, path, body, headers or {})
        response = client.getresponse()
        return response.status, response.headers, response.read().decode()


def test_root_and_health(worker):
    code, root = worker.request("GET", "/")
    assert (code, set(root)) == (200, {"version", "commit", "kafka_cluster_id"})
    assert root["kafka_cluster_id"]
    assert worker.request("GET", "/health")[1]["status"] == "healthy"


def test_create_read_and_delete(worker, probe):
    config = probe.config | {"tasks.max": 2, "tasks.max.enforce": True, "probe.endpoint": None}
    body = json.dumps({"name": probe.name, "config": config})
    code, headers, text = raw(worker, "POST", "/connectors/", body)
    stored = probe.config | {"tasks.max": "2", "tasks.max.enforce": "true", "name": probe.name}
    tasks = [{"connector": probe.name, "task": index} for index in (0, 1)]
    info = {"name": probe.name, "config": stored, "tasks": tasks, "type": "sink"}
    warning = "tasks.max.enforce has no effect: there are never more tasks than tasks.max"
    assert (code, headers["Location"]) == (201, probe.path)
    assert json.loads(text) == info | {"warnings": [warning]}
    assert warning in worker.log_path.read_text()

    assert raw(worker, "POST", "/connectors", body)[0] == 409
    assert worker.request("GET", "/connectors") == (200, [probe.name])
    assert worker.request("GET", probe.path) == (200, info)
    assert worker.request("GET", f"{probe.path}/config") == (200, stored)
    listed = [{"id": task, "config": stored} for task in tasks]
    assert worker.request("GET", f"{probe.path}/tasks") == (200, listed)

    eventually(lambda: probe.states(worker) == ["RUNNING"] * 2)
    status = probe.status(worker)
    running = {"state": "RUNNING", "worker_id": status["connector"]["worker_id"], "version": "1.2"}
    assert running["worker_id"].endswith(f":{worker.port}")
    entries = [{"id": index} | running for index in (0, 1)]
    assert status == {"name": probe.name, "connector": running, "tasks": entries, "type": "sink"}
    assert worker.request("GET", f"{probe.path}/tasks/1/status") == (200, entries[1])
    assert worker.request("GET", f"{probe.path}/tasks/2/status")[0] == 404
    expanded = worker.request("GET", "/connectors?expand=status&expand=info")[1]
    assert expanded == {probe.name: {"status": status, "info": info}}

    assert worker.request("DELETE", probe.path) == (204, None)
    missing = {"error_code": 404, "message": f"Connector {probe.name} not found"}
    assert worker.request("GET", f"{probe.path}/status") == (404, missing)
    eventually(lambda: not probe.is_working())


@pytest.mark.parametrize(
    "route",
    [
        *("GET ", "DELETE ", "GET /config", "PATCH /config", "GET /tasks", "GET /tasks/0/status"),
        *("PUT /pause", "PUT /resume", "PUT /stop", "POST /restart", "POST /tasks/0/restart"),
    ],
)
def test_an_unknown_connector_is_404(worker, route):
    method, path = route.split(" ")
    assert worker.request(method, f"/connectors/nobody{path}", {})[1]["error_code"] == 404


def test_put_and_patch(worker, probe):
    path = f"{probe.path}/config"
    assert worker.request("PUT", path, probe.config | {"tasks.max": "3"})[0] == 201
    assert worker.request("PUT", path, probe.config | {"tasks.max": "2"})[0] == 200
    code, info = worker.request("PATCH", path, {"tasks.max": None, "probe.drain.seconds": 0.10})
    assert (code, len(info["tasks"])) == (200, 1)
    assert info["config"] == probe.config | {"name": probe.name, "probe.drain.seconds": "0.1"}
    assert worker.request("PATCH", path, {"topics": None})[0] == 400
    assert worker.request("GET", path)[1] == info["config"]


def test_a_name_is_only_text(worker, probe):
    name = 'a {b} "c" %2F ü?#'
    body = {"name": f" {name} ", "config": probe.config, "initial_state": "stopped"}
    assert worker.request("POST", "/connectors", body)[0] == 201
    path = f"/connectors/{quote(name, safe='')}"
    assert worker.request("GET", f"{path}/status")[1]["connector"]["state"] == "STOPPED"
    assert worker.request("DELETE", path)[0] == 204


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.max": "2"}, "task.max: unknown key; did you mean tasks.max?"),
        ({"tasks.max": "many"}, "tasks.max: should be a valid integer"),
        ({"connector.class": "os.system"}, "no connector named 'os.system' is installed"),
        ({"connector.class": None}, "connector.class: is required"),
        ({"name": "other"}, "name: is 'other' in the config"),
        ({"topics": ["a", "b"]}, "topics: must be text"),
        ({"probe.pin": "${file:/keys:pin}"}, "not in the worker's config.providers"),
        ({"probe.pin": MASK}, "probe.pin: holds a mask"),
        ({f"key{n}": "" for n in range(2001)}, "is over 2000 keys"),
    ],
)
def test_a_wrong_config_is_refused(worker, changes, message):
    config = {"connector.class": "probe", "topics": "t"} | changes
    code, error = worker.request("PUT", "/connectors/wrong/config", config)
    assert (code, error["error_code"]) == (400, 400)
    assert message in error["message"]
    assert worker.request("GET", "/connectors") == (200, [])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", 400),
        (b"[]", 400),
        (b'{"name": "\xff"}', 400),
        (rb'{"name": "\ud800", "config": {}}', 400),
        (b'{"name": "a", "config": {}, "initial_state": "ASLEEP"}', 400),
        pytest.param(b"[" * 100_000, 400, id="deep"),
        pytest.param(b" " * 300_000, 413, id="large"),
    ],
)
def test_a_wrong_body_is_refused(worker, body, code):
    assert json.loads(raw(worker, "POST", "/connectors", body)[2])["error_code"] == code


def test_secrets_are_never_shown(worker, probe):
    probe.set_fault("bug")
    replies = [probe.put(worker, SECRETS)]
    eventually(lambda: probe.states(worker) == ["FAILED"])
    assert f"pin {MASK} at https://me:{MASK}@store" in probe.status(worker)["tasks"][0]["trace"]
    for path in ("/connectors?expand=info&expand=status", f"{probe.path}/tasks", "/metrics"):
        replies.append(worker.request("GET", path))
    replies.append(worker.request("PATCH", f"{probe.path}/config", {"topics": "!pin-8Kd2"}))
    everything = f"{replies}{worker.log_path.read_text()}"
    assert [text for text in SECRET_TEXTS if text in everything] == []


def test_a_mask_keeps_its_secret_unless_the_endpoint_changes(worker, probe):
    shown = probe.put(worker, SECRETS)["config"]
    eventually(probe.is_working)
    assert probe.put(worker, shown)["config"] == shown
    # Were either a change, the task would have restarted.
    probe.put(worker, SECRETS)
    assert (probe.states(worker), probe.events()) == (["RUNNING"], ["start"])

    moved = {"probe.endpoint": "https://elsewhere.test"}
    for method, body in (("PUT", shown | moved), ("PATCH", moved)):
        code, error = worker.request(method, f"{probe.path}/config", body)
        assert code == 400
        assert "probe.pin: must be sent again, as probe.endpoint has changed" in error["message"]
    probe.put(worker, SECRETS | moved)


@pytest.mark.parametrize("path", ["/table", "/table/specs", "/router", "/graph", "/stats"])
def test_fausts_own_routes_are_gone(worker, path):
    assert worker.request("GET", path)[1]["error_code"] == 404


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(worker, headers, code):
    assert raw(worker, "GET", "/connectors", headers=headers)[0] == code


def test_a_token_guards_all_but_health(new_worker):
    with new_worker(env={"TAILRACE_API_TOKEN": "sesame"}) as guarded:

        def code(path, authorization, **more):
            return raw(guarded, "GET", path, headers={"Authorization": authorization, **more})[0]

        assert [code(path, "") for path in ("/", "/metrics", "/connectors")] == [401] * 3
        for wrong in ("Bearer sesam", "Bearer sésame", "sesame", "Basic !", "Basic c2VzYW1lOg=="):
            assert code("/connectors", wrong) == 401
        assert code("/health", "") == 200
        assert code("/connectors", "Bearer sesame", Host="worker.test") == 200
        assert code("/connectors", "Basic YW55OnNlc2FtZQ==") == 200


def test_plugins(worker):
    listed = worker.request("GET", "/connector-plugins")[1]
    assert {"class": "probe", "type": "sink", "version": "1.2"} in listed
    kinds = {plugin["class"]: plugin["type"] for plugin in listed}
    assert (kinds["mirror"], kinds["s3"], kinds["iceberg"]) == ("source", "sink", "sink")
    everything = worker.request("GET", "/connector-plugins?connectorsOnly=false")[1]
    more = {"converter", "header_converter", "transformation", "predicate", "configprovider"}
    our_own = {"partitioner", "target"}
    assert {plugin["type"] for plugin in everything} == {"sink", "source", *more, *our_own}


def test_metrics(kafka, worker, probe):
    produce(kafka.bootstrap, probe.topic, [b"a", b"b"])
    probe.put(worker)
    lines = {
        f'tailrace_task_state{{connector="{probe.name}",state="RUNNING",task="0"}} 1.0',
        f'tailrace_records_committed_total{{connector="{probe.name}"}} 2.0',
        "tailrace_workers 1.0",
    }
    eventually(lambda: lines <= set(worker.request("GET", "/metrics")[1].splitlines()))
    worker.request("DELETE", probe.path)
    assert probe.name not in worker.request("GET", "/metrics")[1]
