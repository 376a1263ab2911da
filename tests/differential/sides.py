"""Running one case through Kafka Connect and through Tailrace, on the same topics."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka.admin import NewTopic

from tailrace.agents.job import Connector
from tailrace.config.connector import SinkSettings
from tailrace.core.errors import InvalidConfig
from tailrace.testing.sandbox import ConnectWorker
from tailrace.testing.sandbox.connect import connect_classpath
from tests.differential import notation
from tests.support import kafka
from tests.support.java_plugins import compiled_plugin
from tests.support.memory_sink import MemorySink
from tests.support.tasks import RunningTask

REFUSED = "the config is refused"
CONTEXT = "__connect.errors."
SIDES = ("connect", "tailrace")
PARTITION = 1

_SOURCE = Path(__file__).with_name("DumpSink.java")
_JVM = (
    *("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
    *("-Duser.timezone=UTC", "-Duser.language=en", "-Duser.country=US"),
)
_JAVA_WORKER = {
    "offset.flush.interval.ms": 50,
    "consumer.fetch.max.wait.ms": 20,
    "consumer.retry.backoff.ms": 10,
    "producer.retry.backoff.ms": 10,
    "producer.enable.idempotence": False,
    **{f"{client}.enable.metrics.push": False for client in ("consumer", "producer", "admin")},
}
_OUR_WORKER = {"consumer.fetch.max.wait.ms": "20"}
# Each side has its own words for what went wrong.
_PROSE = [f"{CONTEXT}exception.{name}" for name in ("class.name", "message", "stacktrace")]


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    config: dict
    #: The records of each topic, as arguments for `Producer.produce`.
    topics: dict = field(repr=False)

    @property
    def size(self):
        return sum(map(len, self.topics.values()))

    @property
    def header_form(self):
        """Tailrace holds a header as bytes, as a string, or else as JSON."""
        converter = self.config["header.converter"].rpartition(".")[2]
        return {"ByteArrayConverter": "bytes", "StringConverter": "string"}.get(converter, "json")


def run(bootstrap, cases, monkeypatch):
    """For each case, what Connect and Tailrace made of it.

    That is `REFUSED`, or for each topic and offset the row or dead letter. A dropped one is absent.
    """
    worker = ConnectWorker(bootstrap, _JAVA_WORKER, [_dump_sink()], _JVM)
    sinks = MemorySink().install(monkeypatch).others
    try:
        worker.start(wait=False)
        _fill_topics(bootstrap, {t: records for c in cases for t, records in c.topics.items()})
        with ThreadPoolExecutor(3) as our_threads, ThreadPoolExecutor(3) as their_threads:
            ours = our_threads.map(lambda case: _in_tailrace(bootstrap, sinks, case), cases)
            worker.wait_until_ready()
            theirs = their_threads.map(lambda case: _in_connect(worker, case), cases)
            rows = {"connect": list(theirs), "tailrace": list(ours)}
    finally:
        worker.close()
    outcomes = [_with_letters(bootstrap, side, cases, rows[side]) for side in SIDES]
    return dict(zip(cases, zip(*outcomes, strict=True), strict=True))


def _dump_sink():
    interface = "org.apache.kafka.connect.sink.SinkConnector"
    return compiled_plugin(_SOURCE, interface, connect_classpath())


def _fill_topics(bootstrap, topics):
    names = [*topics, *(f"differential-dead-{side}" for side in SIDES)]
    new = [NewTopic(name, PARTITION + 1, 1, config={"retention.ms": "-1"}) for name in names]
    for created in kafka.admin(bootstrap).create_topics(new).values():
        created.result(kafka.TIMEOUT)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda t: kafka.produce(bootstrap, t, topics[t], PARTITION), topics))


def _config(side, case):
    return {
        "name": f"{side}-{case.name}",
        "topics": ",".join(case.topics),
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": f"differential-dead-{side}",
        "errors.deadletterqueue.context.headers.enable": "true",
        **case.config,
    }


def _wait(case, is_over):
    deadline = time.monotonic() + 180
    while not is_over():
        assert time.monotonic() < deadline, f"{case.name} did not reach the end of its topics"
        time.sleep(0.05)


def _in_connect(worker, case):
    dump = worker.folder / f"{case.name}.json"
    config = _config("connect", case) | {
        "connector.class": "DumpSink",
        "dump.file": str(dump),
        "dump.records": str(case.size),
        "dump.headers": case.header_form,
    }
    path = f"/connectors/{config['name']}"
    status, answer = worker.request("PUT", f"{path}/config", config)
    if status == 400:
        return REFUSED
    assert status == 201, (case.name, answer)

    def traces():
        tasks = worker.request("GET", f"{path}/status")[1].get("tasks", ())
        return [task["trace"] for task in tasks if task["state"] == "FAILED"]

    _wait(case, lambda: dump.exists() or traces())
    failed = not dump.exists() and traces()[0]
    # Stopping the task flushes its dead letters.
    assert worker.request("DELETE", path)[0] == 204
    if failed:
        assert "Worker.startTask" in failed, failed
        return REFUSED
    return json.loads(dump.read_bytes())


class _TypedSettings(SinkSettings):
    def columns(self):
        return dict.fromkeys(("key", "value", "header"), "bytes")

    def form(self, column):
        return "typed"


@dataclass
class _TypedSink(MemorySink):
    reached: dict = field(default_factory=dict)

    def _check(self, records):
        return None

    def _new_rows(self, records):
        self.reached[records.origin] = records.end
        columns = zip(
            records.offsets.tolist(),
            records.shown_places().to_pylist(),
            records.timestamps.tolist(),
            notation.column(records.key) if len(records) else [],
            notation.column(records.value) if len(records) else [],
            records.headers.to_pylist(),
            strict=True,
        )
        return [
            {
                "origin": [*records.origin, offset],
                **place,
                "timestamp": None if timestamp == -1 else timestamp,
                **dict(zip(("key_schema", "key"), key, strict=True)),
                **dict(zip(("value_schema", "value"), value, strict=True)),
                "headers": [[each["key"].decode(), _header(each["value"])] for each in headers],
            }
            for offset, place, timestamp, key, value, headers in columns
        ]


def _header(value):
    return f"bytes {value.hex()}" if isinstance(value, bytes) else value


def _in_tailrace(bootstrap, sinks, case):
    sink, config = _TypedSink(), _config("tailrace", case)
    sinks[config["name"]] = Connector(_TypedSettings, sink._job)
    config["connector.class"] = config["name"]
    try:
        task = RunningTask(bootstrap, config, worker=_OUR_WORKER)
    except InvalidConfig:
        return REFUSED
    with task:
        _wait(case, lambda: task.error or sum(sink.reached.values()) == case.size)
    if task.error:
        raise AssertionError(f"{case} failed its task") from task.error
    return sink.rows


def _with_letters(bootstrap, side, cases, rows_of_cases):
    letters = defaultdict(list)
    for message in kafka.read_to_end(bootstrap, f"differential-dead-{side}"):
        name, letter = _letter(message)
        letters[name].append(letter)
    for case, rows in zip(cases, rows_of_cases, strict=True):
        if rows == REFUSED:
            yield REFUSED
            continue
        for row in rows if case.header_form == "json" else ():
            row["headers"] = [[name, notation.json_header(text)] for name, text in row["headers"]]
        results = [*rows, *letters[f"{side}-{case.name}"]]
        outcome = {(each["origin"][0], each["origin"][2]): each for each in results}
        assert len(outcome) == len(results), f"{side} doubled a record of {case.name}"
        yield outcome


def _letter(message):
    """Its connector's name, and all else but Tailrace's own header."""
    headers = [header for header in message.headers() if header[0] != "__tailrace.letter"]
    context = {k.removeprefix(CONTEXT): v.decode() for k, v in headers if k.startswith(CONTEXT)}
    unsaid = [*_PROSE, f"{CONTEXT}connector.name"]
    return context["connector.name"], {
        "origin": [context["topic"], int(context["partition"]), int(context["offset"])],
        "stage": context["stage"],
        "class": context["class.name"],
        "bytes": (message.key(), message.value()),
        "timestamp": message.timestamp(),
        "headers": [(name, None if name in unsaid else value) for name, value in headers],
        "why": context.get("exception.message"),
    }
