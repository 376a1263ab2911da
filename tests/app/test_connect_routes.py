"""Topics, plugins' keys, validation, loggers and the OpenAPI document."""

import gzip
import io
import json
import logging

import jsonschema_rs
import pytest
from kafka_connect import KafkaConnect
from openapi_spec_validator import validate
from requests import HTTPError

from tailrace.app.logs import set_up_handlers
from tailrace.config.secrets import MASK, Scrubber
from tests.app.test_api import SECRET_TEXTS, SECRETS, raw
from tests.support.checkpointed import Flow
from tests.support.kafka import create_topic, delete_topic, produce, read_to_end
from tests.support.waiting import eventually

VALIDATE = "/connector-plugins/probe/config/validate"
TRANSFORMS = "org.apache.kafka.connect.transforms."


def topics_of(worker, name):
    code, reply = worker.request("GET", f"/connectors/{name}/topics")
    assert (code, [*reply]) == (200, [name])
    return reply[name]["topics"]


def stored_uses(kafka, group, name):
    records = read_to_end(kafka.bootstrap, f"__tailrace-{group}-status-changelog")
    latest = {record.key(): record.value() for record in records}
    uses = [json.loads(key)["use"] for key in latest if key.startswith(b'{"use') and latest[key]]
    return [topic for connector, _, topic in uses if connector == name]


def test_a_sink_has_used_the_topics_that_gave_it_records(kafka, worker, shared_group, probe):
    other = f"{probe.topic}-other"
    create_topic(kafka.bootstrap, other)
    produce(kafka.bootstrap, probe.topic, [b"a"])
    probe.put(worker, {"topics": f"{probe.topic},{other}"})
    eventually(lambda: topics_of(worker, probe.name) == [probe.topic])

    assert worker.request("PUT", f"{probe.path}/topics/reset") == (202, None)
    assert topics_of(worker, probe.name) == []
    produce(kafka.bootstrap, other, [b"b"])
    eventually(lambda: topics_of(worker, probe.name) == [other])
    assert probe.events() == ["start"]

    worker.request("PUT", f"{probe.path}/stop")
    eventually(lambda: not probe.is_working())
    assert topics_of(worker, probe.name) == [other]
    worker.request("DELETE", probe.path)
    probe.put(worker)
    assert topics_of(worker, probe.name) == []
    eventually(lambda: stored_uses(kafka, shared_group, probe.name) == [])


def test_each_source_has_used_the_topics_that_it_wrote(kafka, worker, unique):
    flow = Flow(kafka, kafka, unique("flow"))
    flow.produce([0, 1])
    flow.commit(1)
    routing = {"transforms": "r", "transforms.r.type": TRANSFORMS + "RegexRouter"}
    routing |= {"transforms.r.regex": ".*", "transforms.r.replacement": f"routed-{flow.topic}"}
    rewriting = {"transforms": "r,h", "transforms.h.type": TRANSFORMS + "InsertHeader"}
    rewriting |= {"transforms.h.header": "h", "transforms.h.value.literal": "v"}
    rewriting |= {"transforms.r.replacement": f"rewritten-{flow.topic}"}
    writers = {
        flow.copy: flow.config("Source"),
        f"routed-{flow.topic}": flow.config("Source", routing | {"name": unique("routed")}),
        f"rewritten-{flow.topic}": flow.config(
            "Source", routing | rewriting | {"name": unique("rewritten")}
        ),
        flow.checkpoints: flow.config("Checkpoint", {"sync.group.offsets.enabled": False}),
        "heartbeats": flow.config("Heartbeat", {"heartbeats.topic.replication.factor": 1}),
    }
    for config in writers.values():
        code, reply = worker.request("PUT", f"/connectors/{config['name']}/config", config)
        assert code == 201, reply

    def all_have_written():
        used = [topics_of(worker, config["name"]) for config in writers.values()]
        statuses = worker.request("GET", "/connectors?expand=status")
        assert used == [[topic] for topic in writers], statuses

    eventually(all_have_written)

    # Every later mirror of this cluster would copy the heartbeats.
    heart = f"/connectors/{writers['heartbeats']['name']}"
    worker.request("PUT", f"{heart}/stop")
    eventually(lambda: worker.request("GET", f"{heart}/status")[1]["tasks"] == [])
    delete_topic(kafka.bootstrap, "heartbeats")


def test_topics_and_levels_reach_every_worker(kafka, worker, new_worker, shared_group, probe):
    def level_at(one, logger):
        return one.request("GET", f"/admin/loggers/{logger}")[1].get("level")

    produce(kafka.bootstrap, probe.topic, [b"a"])
    probe.put(worker)
    eventually(lambda: topics_of(worker, probe.name) == [probe.topic])
    assert worker.request("PUT", "/admin/loggers/early?scope=cluster", {"level": "OFF"})[0] == 204
    with new_worker(shared_group, {"topic.tracking.allow.reset": False}) as late:
        assert topics_of(late, probe.name) == [probe.topic]
        resets = [one.request("PUT", f"{probe.path}/topics/reset")[0] for one in (late, worker)]
        assert (resets, topics_of(worker, probe.name)) == ([403, 202], [])
        eventually(lambda: topics_of(late, probe.name) == [])

        late.request("PUT", "/admin/loggers/here", {"level": "ERROR"})
        late.request("PUT", "/admin/loggers/all?scope=cluster", {"level": "FATAL"})
        eventually(lambda: level_at(worker, "all") == "FATAL")
        names = ("early", "here", "all")
        assert [level_at(worker, name) for name in names] == ["OFF", None, "FATAL"]
        assert [level_at(late, name) for name in names] == [None, "ERROR", "FATAL"]
        late.stop()
    eventually(lambda: "tailrace_workers 1.0" in worker.request("GET", "/metrics")[1])


def test_a_level_holds_below_its_logger(worker):
    path = "/admin/loggers/tailrace.service"
    worker.request("PUT", f"{path}.connectors", {"level": "ERROR"})
    code, changed = worker.request("PUT", path, {"level": " warning "})
    try:
        assert (code, "tailrace.service.connectors" in changed) == (200, True)
        assert all(name.startswith("tailrace.service") for name in changed)
        assert worker.request("PUT", path, {"level": "WARN"}) == (200, [])
        entry = worker.request("GET", f"{path}.health")[1]
        assert (entry["level"], entry["last_modified"] > 1e12) == ("WARN", True)
        assert worker.request("GET", "/admin/loggers")[1]["tailrace.service"] == entry
    finally:
        worker.request("PUT", path, {"level": "INFO"})


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("root", {"level": "LOUD"}, 404),
        ("root", {}, 400),
        ("root", {"level": ["INFO"]}, 400),
        ("root?scope=clustre", {"level": "INFO"}, 400),
        ("a%0Ab", {"level": "INFO"}, 400),
    ],
)
def test_a_wrong_level_is_refused(worker, path, body, code):
    assert worker.request("PUT", f"/admin/loggers/{path}", body)[1]["error_code"] == code


def test_no_level_makes_a_library_print_its_debug_output(worker, probe):
    try:
        for logger in ("ROOT", "aiokafka", "faust"):
            assert worker.request("PUT", f"/admin/loggers/{logger}", {"level": "TRACE"})[0] == 200
        levels = worker.request("GET", "/admin/loggers")[1]
        assert [levels[name]["level"] for name in ("tailrace", "faust")] == ["TRACE", "INFO"]
        probe.put(worker, SECRETS)
        eventually(probe.is_working)
    finally:
        worker.request("PUT", "/admin/loggers/root", {"level": "WARN"})
        worker.request("PUT", "/admin/loggers/tailrace", {"level": "INFO"})
    log = worker.log_path.read_text()
    assert [
        text for text in (*SECRET_TEXTS, " DEBUG aiokafka", " DEBUG faust") if text in log
    ] == []


def test_a_library_that_lowers_its_own_level_is_still_silent():
    root, library, stream = logging.Logger("root"), logging.Logger("chatty"), io.StringIO()
    root.addHandler(logging.StreamHandler(stream))
    set_up_handlers(root, Scrubber())
    library.parent = root
    library.setLevel(logging.DEBUG)
    library.debug("a header")
    library.info("a notice")
    assert stream.getvalue().partition(" INFO ")[2] == "chatty: a notice\n"
    assert "header" not in stream.getvalue()


def test_a_plugins_keys(worker):
    keys = {key["name"]: key for key in worker.request("GET", "/connector-plugins/probe/config")[1]}
    shown = {
        name: (keys[name]["type"], keys[name]["required"], keys[name]["default_value"])
        for name in ("name", "tasks.max", "transforms", "errors.log.enable", "probe.pin")
    }
    assert shown == {
        "name": ("STRING", True, None),
        "tasks.max": ("LONG", False, "1"),
        "transforms": ("LIST", False, ""),
        "errors.log.enable": ("BOOLEAN", False, "false"),
        "probe.pin": ("PASSWORD", False, ""),
    }
    assert keys["probe.drain.seconds"]["documentation"] == "How long a drain takes."
    router = worker.request("GET", f"/connector-plugins/{TRANSFORMS}RegexRouter/config")[1]
    assert [key["name"] for key in router] == ["regex", "replacement"]
    assert worker.request("GET", "/connector-plugins/os.system/config")[0] == 404


def validated(worker, config):
    code, reply = worker.request("PUT", VALIDATE, config)
    assert code == 200, reply
    values = {entry["value"]["name"]: entry["value"] for entry in reply["configs"]}
    errors = {name: value["errors"] for name, value in values.items() if value["errors"]}
    assert reply["error_count"] == len(errors)
    assert [text for text in SECRET_TEXTS if text in str(reply)] == []
    return values, errors


def test_a_valid_config_has_no_errors_and_is_not_stored(worker, probe):
    values, errors = validated(worker, probe.config | SECRETS | {"name": probe.name})
    assert errors == {}
    assert [values[name]["value"] for name in ("topics", "tasks.max", "probe.pin")] == [
        *(probe.topic, "1", MASK)
    ]
    assert values["errors.tolerance"]["recommended_values"] == ["none", "all"]
    assert worker.request("GET", "/connectors") == (200, [])


def test_validation_gives_every_error_under_its_key(worker, probe):
    wrong = {
        "tasks.max": "many",
        "probe.pinn": "pin-8Kd2",
        "errors.tolerance": "some",
        "transforms.a.regex": "(",
        "transforms.b.type": "Nothing",
        "predicates.p.type": "Nothing",
        "value.converter.schemas.enable": "perhaps",
    }
    fine = {
        "transforms": "a,b",
        "transforms.a.type": TRANSFORMS + "RegexRouter",
        "transforms.a.replacement": "x",
        "predicates": "p",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    }
    values, errors = validated(worker, probe.config | SECRETS | fine | wrong)
    assert errors.keys() == {*wrong, "name"}
    assert errors["probe.pinn"] == ["unknown key; did you mean probe.pin?"]
    assert values["transforms.a.replacement"]["value"] == "x"


def test_validation_takes_the_masks_of_a_stored_config(worker, probe):
    shown = probe.put(worker, SECRETS)["config"]
    assert validated(worker, shown)[1] == {}
    assert "probe.pin" in validated(worker, shown | {"probe.endpoint": "https://other.test"})[1]


@pytest.mark.parametrize(
    "config",
    [{}, {"connector.class": "mirror"}, {"connector.class": "probe", "k" * 600: ""}],
    ids=["no class", "another class", "long key"],
)
def test_validation_refuses_what_is_no_config_of_the_plugin(worker, config):
    assert worker.request("PUT", VALIDATE, config)[1]["error_code"] == 400


@pytest.mark.parametrize("path", [VALIDATE, "/admin/loggers/root", "/connectors/big/config"])
def test_large_and_deep_bodies_are_refused_however_they_come(worker, path):
    large = b" " * 300_000
    assert raw(worker, "PUT", path, iter([large]))[0] == 413
    assert raw(worker, "PUT", path, gzip.compress(large), {"Content-Encoding": "gzip"})[0] == 413
    assert raw(worker, "PUT", path, None, {"Content-Length": str(1 << 40)})[0] == 413
    for depth in (50, 40_000):
        assert raw(worker, "PUT", path, b'{"a":' * depth + b"1" + b"}" * depth)[0] == 400


def test_the_openapi_document_is_valid_and_true(worker, probe):
    code, document = worker.request("GET", "/openapi.json")
    assert code == 200, document
    validate(document)
    config = probe.config | {"name": probe.name, "tasks.max.enforce": True}
    one = "/connectors/{name}"
    calls = [
        ("POST", "/connectors", {"name": probe.name, "config": config}),
        ("PUT", f"{one}/config?dryRun=true", config | {"tasks.max": 2}),
        ("PATCH", f"{one}/config", {"tasks.max": 2}),
        ("PUT", "/connector-plugins/{plugin}/config/validate", config | {"task.max": 1}),
        ("PUT", "/admin/loggers/{logger}", {"level": "INFO"}),
        ("POST", f"{one}/restart?includeTasks=true", None),
        *(("GET", path, None) for path in ("/", "/health", "/connectors", "/admin/loggers")),
        *(("GET", one + path, None) for path in ("", "/config", "/status", "/tasks", "/topics")),
        ("GET", "/connectors?expand=status&expand=info", None),
        ("GET", "/connector-plugins", None),
        ("GET", "/connector-plugins/{plugin}/config", None),
        ("GET", one + "/tasks/{task}/status", None),
    ]

    def require_fit(value, described):
        schema = described["content"]["application/json"]["schema"]
        jsonschema_rs.validate(schema | {"components": document["components"]}, value)

    for method, template, body in calls:
        path = template.format(name=probe.name, plugin="probe", logger="tailrace", task=0)
        code, reply = worker.request(method, path, body)
        operation = document["paths"][template.partition("?")[0]][method.lower()]
        require_fit(reply, operation["responses"][str(code)])
        if body:
            require_fit(body, operation["requestBody"])
    missing = worker.request("GET", "/connectors/nobody")[1]
    require_fit(missing, document["paths"][one]["get"]["responses"]["default"])


def test_kafka_connect_py_works_unchanged(kafka, worker, probe):
    client, name = KafkaConnect(worker.url), probe.name
    produce(kafka.bootstrap, probe.topic, [b"a"])
    assert client.get_cluster_info()["kafka_cluster_id"]
    assert "probe" in [plugin["class"] for plugin in client.list_connector_plugins()]
    assert client.validate_connector_config("probe", probe.config)["error_count"] == 1
    assert client.create_connector({"name": name, "config": probe.config})["name"] == name
    assert len(client.update_connector(name, probe.config | {"tasks.max": 2})["tasks"]) == 2
    assert client.get_connector(name)["config"] == client.get_connector_config(name)
    assert len(client.list_connector_tasks(name)) == 2
    eventually(lambda: client.list_connector_topics(name) == {name: {"topics": [probe.topic]}})
    client.reset_connector_topics(name)
    assert client.restart_connector(name) is None
    assert client.restart_connector(name, include_tasks=True)["name"] == name
    client.restart_connector_task(name, 1)
    client.pause_all_connectors()
    eventually(lambda: client.get_connector_task_status(name, 0)["state"] == "PAUSED")
    assert client.list_connectors(state="paused") == [name]
    client.stop_connector(name)
    eventually(lambda: client.get_connector_status(name)["connector"]["state"] == "STOPPED")
    client.resume_all_connectors(state="stopped")
    assert [*client.list_connectors(expand="info", state="running")] == [name]
    client.delete_all_connectors()
    with pytest.raises(HTTPError, match="404"):
        client.get_connector(name)
