"""One series of REST calls, on a distributed Kafka Connect worker and on Tailrace."""

import os
from pathlib import Path

import pytest

from tailrace.testing.sandbox import ConnectWorker, Worker
from tailrace.testing.sandbox.connect import connect_classpath
from tailrace.testing.sandbox.java import classpath
from tests.support import probe
from tests.support.java_plugins import compiled_plugin
from tests.support.kafka import create_topic, produce
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

JVM = ("-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
ROUTER = "org.apache.kafka.connect.transforms.RegexRouter"

#: The two differences that are meant.
NO_ROUTE = "(an error in JSON, where Connect sends a web page)"
BAD_REQUEST = "(400, where Connect says 500)"


class ConnectWithLog4j(ConnectWorker):
    """Without it, Connect's routes for loggers do nothing."""

    def _prepare(self):
        command = super()._prepare()
        log4j = classpath("org.apache.logging.log4j:log4j-core:2.25.1")
        command[command.index("-cp") + 1] += os.pathsep + log4j
        return command


def shape(value):
    """Fields and their types. A list stands for all that its items have between them."""
    if isinstance(value, dict):
        return {f"{name}.{path}" for name, inner in value.items() for path in shape(inner)} | {"{}"}
    if isinstance(value, list):
        return {f"[].{path}" for item in value for path in shape(item)} | {"[]"}
    return {type(value).__name__}


class Script:
    def __init__(self, worker, plugin, name, topic):
        self.seen = {}
        self._worker = worker
        self._names = {"PLUGIN": plugin, "NAME": name, "TOPIC": topic}

    def call(self, route, body=None, *, view=shape, why=""):
        """Note the status and a view of the reply. Each side has its own words for errors."""
        method, path = route.split()

        def once_rebalanced():
            code, reply = self._worker.request(method, self._fill(path), self._fill(body))
            assert not (code == 409 and "already exists" not in reply["message"]), reply
            return code, reply

        code, reply = eventually(once_rebalanced)
        reply = self._fill(reply, {ours: blank for blank, ours in self._names.items()})
        step = f"{len(self.seen):02} {route} {why}".strip()
        self.seen[step] = code, (view if code < 400 else shape)(reply)

    def wait_for(self, path, condition):
        def holds():
            code, reply = self._worker.request("GET", self._fill(path))
            return code == 200 and bool(condition(reply))

        eventually(holds, timeout=120)

    def settle(self, state, tasks):
        def is_settled(status):
            states = [each["state"] for each in (status["connector"], *status["tasks"])]
            return states == [state] * (1 + tasks)

        self.wait_for("/connectors/NAME/status", is_settled)

    def _fill(self, value, names=None):
        if isinstance(value, dict):
            return {self._fill(k, names): self._fill(v, names) for k, v in value.items()}
        if isinstance(value, list):
            return [self._fill(item, names) for item in value]
        for old, new in (names or self._names).items() if isinstance(value, str) else ():
            value = value.replace(old, new)
        return value


def whole(reply):
    return reply


def without(*fields):
    return lambda reply: {path for path in shape(reply) if not set(fields) & {*path.split(".")}}


#: Which keys have a group or a value depends on the plugin. Older releases have `order`.
DEFINITIONS = without("NoneType", "group", "order")


def faulty_keys(reply):
    errors = {each["value"]["name"] for each in reply["configs"] if each["value"]["errors"]}
    return errors, DEFINITIONS(reply)


CONFIG = {"connector.class": "PLUGIN", "topics": "TOPIC", "tasks.max": "1"}
ONE = "/connectors/NAME"


def the_worker(script):
    call = script.call
    call("GET /")
    call("GET /health", view=lambda reply: (reply["status"], shape(reply)))
    call("GET /nowhere", why=NO_ROUTE)
    call("DELETE /connectors", why=NO_ROUTE)
    call("GET /connector-plugins")
    call("GET /connector-plugins?connectorsOnly=false")
    call(f"GET /connector-plugins/{ROUTER}/config", view=DEFINITIONS)
    call("GET /connector-plugins/Nothing/config")
    validate = "PUT /connector-plugins/PLUGIN/config/validate"
    named = CONFIG | {"name": "NAME"}
    call(validate, named, view=faulty_keys)
    call(validate, CONFIG | {"tasks.max": "0", "errors.tolerance": "some"}, view=faulty_keys)
    routed = {"transforms": "r", "transforms.r.type": ROUTER, "transforms.r.regex": "("}
    call(validate, named | routed, view=faulty_keys)
    call(validate, {"name": "NAME"}, why=BAD_REQUEST)
    call(validate, named | {"connector.class": "Other"}, why="another class")
    call(
        "PUT /connector-plugins/Nothing/config/validate",
        {"connector.class": "Nothing"},
        why=BAD_REQUEST,
    )
    call("GET /admin/loggers/root")
    call("PUT /admin/loggers/some.logger", {"level": "fatal"}, view=whole)
    call("PUT /admin/loggers/some.logger", {"level": "FATAL"}, view=whole)
    call("GET /admin/loggers/some.logger", view=lambda reply: (reply["level"], shape(reply)))
    call("GET /admin/loggers", view=lambda reply: shape(reply["some.logger"]))
    call("PUT /admin/loggers/some.logger?scope=cluster", {"level": "WARN"})
    call("PUT /admin/loggers/some.logger", {"level": "LOUD"})
    call("PUT /admin/loggers/some.logger", {})
    call("GET /admin/loggers/nobody")


def an_unknown_connector(script):
    for path in ("", "/config", "/status", "/tasks", "/tasks/0/status", "/offsets", "/topics"):
        script.call(f"GET {ONE}{path}", view=whole)
    for path in ("/pause", "/resume", "/stop", "/topics/reset"):
        script.call(f"PUT {ONE}{path}")
    for route in (f"POST {ONE}/restart", f"POST {ONE}/tasks/0/restart", f"DELETE {ONE}"):
        script.call(route)
    script.call(f"DELETE {ONE}/offsets")
    script.call(f"PATCH {ONE}/config", {"tasks.max": "1"})


def a_connectors_life(script):
    call = script.call
    call("POST /connectors", {"name": "NAME", "config": CONFIG | {"name": "other"}})
    call("POST /connectors", {"name": "NAME", "config": CONFIG | {"tasks.max": "many"}})
    call(
        "POST /connectors",
        {"name": "NAME", "config": CONFIG, "initial_state": "ASLEEP"},
        why=BAD_REQUEST,
    )
    # Whether Connect lists tasks yet depends on how far its rebalance has come.
    call("POST /connectors", {"name": "NAME", "config": CONFIG}, view=without("[]"))
    script.settle("RUNNING", 1)
    call("POST /connectors", {"name": "NAME", "config": CONFIG})
    for path in ("/connectors", ONE, f"{ONE}/config"):
        call(f"GET {path}", view=whole)
    for path in ("/connectors?expand=status&expand=info", f"{ONE}/status", f"{ONE}/tasks/0/status"):
        call(f"GET {path}")
    call(f"GET {ONE}/tasks", view=without("class"))
    call(f"GET {ONE}/tasks/7/status")
    call(f"POST {ONE}/tasks/7/restart")
    script.wait_for(f"{ONE}/topics", lambda reply: any(each["topics"] for each in reply.values()))
    call(f"GET {ONE}/topics", view=whole)
    script.wait_for(f"{ONE}/offsets", lambda reply: reply["offsets"])
    call(f"GET {ONE}/offsets", view=whole)
    call(f"DELETE {ONE}/offsets", why="while it runs")
    call(f"PUT {ONE}/topics/reset")
    script.wait_for(f"{ONE}/topics", lambda reply: not any(e["topics"] for e in reply.values()))
    for route, body, state in (
        (f"PUT {ONE}/config", CONFIG | {"errors.tolerance": "all"}, "RUNNING"),
        (f"PATCH {ONE}/config", {"errors.tolerance": None, "errors.log.enable": True}, "RUNNING"),
        (f"POST {ONE}/restart", None, "RUNNING"),
        (f"POST {ONE}/tasks/0/restart", None, "RUNNING"),
        (f"PUT {ONE}/pause", None, "PAUSED"),
        (f"PUT {ONE}/resume", None, "RUNNING"),
    ):
        call(route, body, view=whole)
        script.settle(state, 1)
    call(f"POST {ONE}/restart?includeTasks=true&onlyFailed=true")
    call(f"POST {ONE}/restart?includeTasks=true")
    script.settle("RUNNING", 1)
    call(f"PUT {ONE}/stop")
    script.settle("STOPPED", 0)
    call(f"GET {ONE}/status")
    call(f"GET {ONE}", view=whole)
    call(f"GET {ONE}/tasks", view=whole)


def its_offsets_and_end(script):
    call, partition = script.call, {"kafka_topic": "TOPIC", "kafka_partition": 0}
    for offsets in (
        [],
        [{"partition": {"kafka_topic": "TOPIC"}, "offset": {"kafka_offset": 1}}],
        [{"partition": partition, "offset": {"kafka_offset": "soon"}}],
        [{"partition": partition, "offset": {"kafka_offset": 1}}],
        [{"partition": partition, "offset": None}],
        [{"partition": partition, "offset": {"kafka_offset": 2}}],
    ):
        call(f"PATCH {ONE}/offsets", {"offsets": offsets})
        call(f"GET {ONE}/offsets", view=whole)
    call(f"DELETE {ONE}/offsets")
    call(f"GET {ONE}/offsets", view=whole)
    call(f"DELETE {ONE}")
    script.wait_for("/connectors", lambda names: not names)
    call(f"PUT {ONE}/config", CONFIG, view=without("[]"), why="anew")


def test_the_same_calls_give_the_same_replies(kafka, unique, tmp_path):
    topic = unique("topic")
    create_topic(kafka.bootstrap, topic)
    produce(kafka.bootstrap, topic, [b"a", b"b", b"c"])
    source = Path(__file__).with_name("IdleSink.java")
    jar = compiled_plugin(
        source, "org.apache.kafka.connect.sink.SinkConnector", connect_classpath()
    )
    keys = {"offset.flush.interval.ms": 200}
    sides = {
        "IdleSink": ConnectWithLog4j(kafka.bootstrap, keys, [jar], JVM, group=unique("connect")),
        "probe": Worker(kafka.bootstrap, unique("cluster"), env=probe.install(tmp_path)),
    }
    seen = []
    for plugin, worker in sides.items():
        with worker:
            script = Script(worker, plugin, unique("sink"), topic)
            for part in (the_worker, an_unknown_connector, a_connectors_life, its_offsets_and_end):
                part(script)
            seen.append(script.seen)
    theirs, ours = seen
    assert ours.keys() == theirs.keys()
    error = shape({"error_code": 0, "message": ""})
    for step, (code, reply) in theirs.items():
        if step.endswith(NO_ROUTE):
            assert reply == {"str"}
            theirs[step] = code, error
        elif step.endswith(BAD_REQUEST):
            assert code == 500
            theirs[step] = 400, reply
    differing = [step for step in theirs if theirs[step] != ours[step]]
    assert not differing, "\n".join(f"{s}\n  {theirs[s]}\n  {ours[s]}" for s in differing)
