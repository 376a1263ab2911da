"""Stored connections and secrets, on real workers."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from tailrace.agents.commands import Command
from tailrace.app.cli import main
from tailrace.config.sealing import Keyring
from tailrace.config.secrets import MASK
from tailrace.tables.specs import Spec
from tailrace.tables.vault import entry_of, holding
from tailrace.testing.sandbox.server import write_properties
from tests.support import kafka as clients
from tests.support import s3
from tests.support.probe import Probe
from tests.support.vault import NEW_KEY, OLD_KEY
from tests.support.waiting import eventually


def keys(*texts):
    return {"TAILRACE_SECRET_KEYS": ",".join(texts)}


@pytest.fixture(scope="module")
def group(unique):
    return unique("cluster")


@pytest.fixture(scope="module")
def pair(new_worker, group):
    """Midway through a rotation: each reads what the other writes."""
    quick = {"offset.flush.interval.ms": 200}
    with (
        new_worker(group, quick, keys(OLD_KEY, NEW_KEY)) as old,
        new_worker(group, quick, keys(NEW_KEY, OLD_KEY)) as new,
    ):
        yield old, new


@pytest.fixture
def one(pair):
    yield pair[0]
    for kind in ("connectors", "connections", "secrets"):
        for each in pair[0].request("GET", f"/{kind}")[1]:
            pair[0].request("DELETE", f"/{kind}/{each if kind == 'connectors' else each['name']}")


@pytest.fixture
def other(pair):
    return pair[1]


@pytest.fixture
def bystander(probe, unique, tmp_path_factory):
    return Probe(unique("probe"), probe.topic, tmp_path_factory.mktemp("bystander"))


def put(worker, path, **body):
    status, reply = worker.request("PUT", path, body)
    assert status in (200, 201), reply
    return reply


def refusal(worker, method, path, body=None):
    status, reply = worker.request(method, path, body)
    assert status >= 400, reply
    return f"{status} {reply['message']}"


def starts(probe):
    return probe.events().count("start")


def assert_nowhere(texts, kafka, group, workers, replies):
    listed = clients.admin(kafka.bootstrap).list_topics(timeout=clients.TIMEOUT).topics
    topics = [topic for topic in listed if group in topic]
    assert len(topics) >= 3
    records = [m for topic in topics for m in clients.read_to_end(kafka.bootstrap, topic)]
    seen = repr([(m.key(), m.value(), m.headers()) for m in records]) + repr(replies)
    assert "sealed" in seen
    for worker in workers:
        seen += worker.log_path.read_text() + worker.request("GET", "/metrics")[1]
        for path in ("/connectors?expand=info&expand=status", "/connections", "/secrets"):
            seen += repr(worker.request("GET", path))
    for text in (*texts, OLD_KEY, NEW_KEY):
        assert text not in seen
        assert base64.b64encode(text.encode()).decode()[:12] not in seen


def test_an_edit_restarts_its_users_alone_and_nothing_shows_a_value(
    one, other, probe, bystander, kafka, group
):
    values = ["first-Zq7Xv9", "second-wK4Jy2"]
    replies = [put(one, "/secrets/pin", value=values[0])]
    probe.put(other, {"probe.pin": "${secret:pin}"})
    bystander.put(other)
    eventually(lambda: probe.is_working() and bystander.is_working())
    assert put(other, "/secrets/pin", value=values[0] + "\r\n")["restarted"] == []

    probe.set_fault("bug")
    eventually(lambda: "pin ${secret:pin} at" in probe.status(one)["tasks"][0].get("trace", ""))
    probe.set_fault(None)
    before = starts(probe), starts(bystander)
    replies.append(put(other, "/secrets/pin", value=values[1]))
    assert (replies[-1]["version"], replies[-1]["restarted"]) == (2, [probe.name])
    eventually(lambda: probe.states(one) == ["RUNNING"] and probe.is_working())
    assert (starts(probe), starts(bystander)) == (before[0] + 1, before[1])

    assert f"409 Secret pin is used by connector {probe.name}" == refusal(
        one, "DELETE", "/secrets/pin"
    )
    for name in ("tasks.max", "topics", "probe.endpoint"):
        config = probe.config | {"name": probe.name, name: "${secret:pin}"}
        assert "may stand only" in refusal(one, "PUT", f"{probe.path}/config", config)
        replies.append(put(one, "/connector-plugins/probe/config/validate", **config))
    assert one.request("GET", f"{probe.path}/config")[1]["probe.pin"] == "${secret:pin}"
    assert sorted(one.request("GET", "/connectors")[1]) == sorted([probe.name, bystander.name])
    assert_nowhere(values, kafka, group, (one, other), replies)

    probe.put(one)
    assert other.request("DELETE", "/secrets/pin")[0] == 204
    assert refusal(one, "GET", "/secrets/pin") == "404 Secret pin not found"


def test_a_sink_writes_through_connections_once_its_secret_is_right(
    one, other, kafka, group, minio, bucket, probe
):
    store = {
        "aws.s3.endpoint": minio.endpoint,
        "aws.s3.region": minio.region,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": "${secret:s3}",
    }
    put(one, "/secrets/s3", value="not-the-right-one")
    stored = put(other, "/connections/store", type="s3", config=store)
    assert stored["config"] == store | {"aws.access.key.id": MASK}
    put(one, "/connections/source", type="kafka", config={"bootstrap.servers": kafka.bootstrap})
    config = {
        "name": "sink",
        "connector.class": "s3",
        "topics": probe.topic,
        "consumer.override.bootstrap.servers": "${connection:source}",
        "aws.s3.endpoint": "${connection:store}",
        "aws.s3.bucket.name": bucket,
        "file.max.records": "1",
    }
    put(other, "/connectors/sink/config", **config)
    clients.produce(kafka.bootstrap, probe.topic, [b"record"])
    eventually(lambda: one.request("GET", "/connectors/sink/status")[1]["tasks"][0].get("trace"))
    checks = [one.request("POST", "/connector-checks", config)]
    assert not s3.list_keys(minio, bucket)

    assert put(one, "/secrets/s3", value=minio.secret_key)["restarted"] == ["sink"]
    eventually(lambda: s3.list_keys(minio, bucket))
    checks.append(other.request("POST", "/connector-checks", config))
    assert ["'failed'" in repr(each) for each in checks] == [True, False], checks

    assert "connection store, connector sink" in refusal(one, "DELETE", "/secrets/s3")
    assert "409" in refusal(one, "DELETE", "/connections/store")
    for changed, problem in (
        (store | {"aws.s3.endpoint": "ftp://x y"}, "would break connector sink: aws.s3.endpoint"),
        (store | {"aws.secret.access.key": "${secret:no}"}, "there is no secret no"),
        (stored["config"], "aws.access.key.id: holds a mask"),
    ):
        body = {"type": "s3", "config": changed}
        assert problem in refusal(one, "PUT", "/connections/store", body)
    direct = store | {"aws.secret.access.key": minio.secret_key}
    assert put(one, "/connections/store", type="s3", config=direct)["restarted"] == ["sink"]
    assert other.request("DELETE", "/secrets/s3")[0] == 204
    clients.produce(kafka.bootstrap, probe.topic, [b"another"])
    eventually(lambda: len(s3.list_keys(minio, bucket)) == 2)
    hidden = [minio.secret_key, minio.access_key, "not-the-right-one"]
    assert_nowhere(hidden, kafka, group, (one, other), checks)


def test_others_restart_the_users_of_an_edit_whose_worker_is_gone(one, probe, kafka, group):
    put(one, "/secrets/pin", value="some-value")
    probe.put(one, {"probe.pin": "${secret:pin}"})
    eventually(probe.is_working)
    before = starts(probe)
    # All that a worker has done if it dies at the worst moment.
    stored = clients.read_to_end(kafka.bootstrap, f"__tailrace-{group}-specs-changelog")
    row = [Spec.decode(m.value()) for m in stored if b"secret/pin" in m.key() and m.value()][-1]
    edited = holding(row, entry_of(row).model_copy(update={"version": 2, "restarting": "edit"}))
    command = Command(expected=row.revision, spec=edited).encode()
    clients.produce(kafka.bootstrap, f"__tailrace-{group}-commands", [command])
    eventually(lambda: starts(probe) > before)


def test_of_a_delete_and_a_create_through_two_workers_just_one_succeeds(one, other, probe):
    config = probe.config | {"probe.pin": "${secret:pin}"}
    with ThreadPoolExecutor(1) as pool:
        for turn in range(8):
            put(one, "/secrets/pin", value="some-value")
            new = {"name": f"racer-{turn}", "config": config, "initial_state": "STOPPED"}
            creating = pool.submit(other.request, "POST", "/connectors", new)
            deleted = one.request("DELETE", "/secrets/pin")[0]
            assert (creating.result()[0], deleted) in ((201, 409), (400, 204))
            one.request("DELETE", f"/connectors/racer-{turn}")


def test_a_worker_with_the_new_key_alone_applies_its_file_after_a_rekey(
    one, other, probe, new_worker, group, tmp_path
):
    old_id, new_id = Keyring(OLD_KEY).first_id, Keyring(NEW_KEY).first_id
    assert put(one, "/secrets/pin", value="some-value")["key_id"] == old_id
    config = probe.config | {"probe.pin": "${secret:pin}"}
    file = write_properties(tmp_path / "probe.properties", config | {"name": probe.name})
    with new_worker(group, env=keys(NEW_KEY) | {"TAILRACE_CONNECTORS": str(file)}) as late:
        eventually(lambda: "is not applied yet: probe.pin" in late.log_path.read_text())
        said = refusal(late, "PUT", f"{probe.path}/config", config)
        assert f"under key {old_id}, and this worker's tailrace.secret.keys has only" in said
        assert "1 cannot be read, such as secret pin" in refusal(late, "POST", "/secrets/rekey")
        assert other.request("POST", "/secrets/rekey") == (200, {"key_id": new_id, "changed": 1})
        eventually(probe.is_working)
        before = starts(probe)
        assert one.request("POST", "/secrets/rekey")[1]["changed"] == 1
        info = late.request("GET", "/secrets/pin")[1]
        assert (info["version"], info["key_id"], starts(probe)) == (1, old_id, before)


def test_without_a_key_only_what_needs_none_is_stored(worker, kafka):
    assert "TAILRACE_SECRET_KEYS" in refusal(worker, "PUT", "/secrets/pin", {"value": "value"})
    body = {"type": "s3", "config": {"aws.secret.access.key": "value"}}
    assert "TAILRACE_SECRET_KEYS" in refusal(worker, "PUT", "/connections/c", body)
    config = {"bootstrap.servers": kafka.bootstrap}
    assert put(worker, "/connections/c", type="Kafka", config=config)["key_id"] is None
    assert "type: is kafka" in refusal(
        worker, "PUT", "/connections/c", {"type": "gcs", "config": {"gcs.endpoint": "x"}}
    )
    assert worker.request("DELETE", "/connections/c")[0] == 204


def test_bad_input_is_refused_by_field(one):
    for path, body, problem in (
        ("/secrets/a", {}, "value: is required"),
        ("/secrets/a", {"value": "abcd", "valeu": "x"}, "valeu: is not a field"),
        ("/secrets/a", {"value": ["abcd"]}, "value: must be text"),
        ("/secrets/a", {"value": " ab "}, "value: needs 4 characters"),
        ("/secrets/a", {"value": MASK}, "value: is only a mask"),
        ("/secrets/a", {"value": "x" * 70_000}, "value: is over 64 KiB"),
        ("/secrets/a%2Fb", {"value": "abcd"}, "name: must be"),
        ("/secrets/a?dryRun=true", {"value": "abcd"}, "This route takes no query"),
        ("/connections/a", {"type": "kafka"}, "config: is required"),
        ("/connections/a", {"config": {}}, "type: is required"),
    ):
        assert refusal(one, "PUT", path, body).startswith(f"400 {problem}")
    assert one.request("GET", "/secrets")[1] == one.request("GET", "/connections")[1] == []


def test_the_verbs(one, tmp_path):
    def tailrace(*args, stdin=None, code=0):
        result = CliRunner().invoke(main, map(str, args), stdin, env={"TAILRACE_URL": one.url})
        assert result.exit_code == code, result.output
        assert "hunter22" not in result.output
        return result.output

    assert Keyring(tailrace("secret", "new-key")).first_id
    assert tailrace("secret", "set", "pw", stdin="hunter22\n") == "pw: stored as version 1\n"
    (file := tmp_path / "value").write_bytes(b"\xef\xbb\xbfhunter22\r\n")
    assert "version 1" in tailrace("secret", "set", "pw", "--file", file)
    assert "Pipe the value in" in tailrace("secret", "set", "pw", "hunter22", code=2)
    for encoding in ("utf-16", "utf-16-le"):
        file.write_text("hunter22", encoding)
        assert "not UTF-8" in tailrace("secret", "set", "pw", "--file", file, code=1)

    (file := tmp_path / "c.yaml").write_text("aws.secret.access.key: ${secret:pw}\n")
    more = ("--set", "aws.access.key.id=hunter22")
    tailrace("connection", "set", "c", "--type", "s3", "--file", file, *more)
    assert "${secret:pw}" in tailrace("connection", "get", "c")
    assert tailrace("connection", "list").split()[-2:] == ["s3", "-"]
    assert tailrace("secret", "list").split()[-2:] == ["c", "-"]
    assert json.loads(tailrace("secret", "get", "pw", "-o", "json"))["connections"] == ["c"]
    assert tailrace("secret", "rekey").startswith("0 changed")
    assert "is used by connection c" in tailrace("secret", "delete", "pw", code=1)
    tailrace("connection", "delete", "c")
    assert tailrace("secret", "delete", "pw") == "pw: deleted\n"
