"""Validation on a broker with ACLs: its fixes are all that a connector needs."""

import shlex

import pytest

from tests.support import kafka
from tests.support.checks import Tried
from tests.support.memory_sink import MemorySink
from tests.support.secured import PASSWORD, jaas
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


def topics_on(broker):
    return set(kafka.admin(broker.bootstrap).list_topics(timeout=kafka.TIMEOUT).topics)


def follow_fixes(broker, user, tried):
    rights = []
    for text in (*tried.failed.values(), *tried.warned.values()):
        for command in text.partition(" | ")[2].splitlines():
            principal, _, operation, kind, name, *prefixed = shlex.split(command)[5:]
            assert principal == f"User:{user}"
            star = "*" if prefixed else ""
            rights.append(f"{kind[2:].replace('-', '_')} {name}{star} {operation}")
    broker.allow(user, *rights)


def mend(broker, user, attempt):
    """The checks that were ever amiss. The right to create shows once a topic may be seen."""
    amiss = set()
    for _ in range(4):
        tried = attempt()
        if not (tried.failed or tried.warned):
            return amiss
        amiss |= {*tried.failed, *tried.warned}
        follow_fixes(broker, user, tried)
    raise AssertionError(tried.text)


@pytest.fixture
def user(broker, unique):
    name = unique("checked")
    kafka.create_topic(broker.bootstrap, f"{name}-in")
    return name


def mirror(broker, user, kind="mirror"):
    return {
        "name": user,
        "connector.class": kind,
        "topics": f"{user}-in",
        "source.cluster.alias": "a",
        "target.cluster.alias": "b",
        **broker.keys("MTLS", user, "source.cluster."),
        **broker.keys("MTLS", user, "target.cluster."),
    }


def scram(broker, user, prefix=""):
    return broker.keys("SCRAM-SHA-256", user, prefix)


def test_a_sinks_fixes_make_it_run(broker, user, monkeypatch):
    sink = MemorySink().install(monkeypatch)
    broker.add_scram_user(user)
    config = {"name": user, "connector.class": "memory", "topics": f"{user}-in"}
    config |= {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": f"{user}-dead"}
    before, worker = topics_on(broker), scram(broker, user)
    amiss = mend(broker, user, lambda: Tried(broker.bootstrap, config, worker))
    assert amiss == {"read rights", "group", "positions topic", "dead-letter topic"}
    assert topics_on(broker) == before

    kafka.produce(broker.bootstrap, f"{user}-in", [b"{", b"1"])
    with RunningTask(broker.bootstrap, config, worker=worker) as task:
        eventually(lambda: sink.column("value") == ["1"] or task.error is not None)
    assert task.error is None


def test_a_mirrors_fixes_make_it_run_and_trying_does_not_disturb_it(broker, user):
    broker.add_scram_user(user)
    config = mirror(broker, user) | {"replication.factor": "1"}
    config |= scram(broker, user, "source.cluster.") | scram(broker, user, "target.cluster.")
    before = topics_on(broker)
    amiss = mend(broker, user, lambda: Tried(broker.bootstrap, config))
    targets = ("group", "transactions", "positions topic", "offset map", "write rights")
    assert amiss >= {"source topics", "target create rights", *(f"target {n}" for n in targets)}
    assert topics_on(broker) == before

    def copied(count):
        kafka.produce(broker.bootstrap, f"{user}-in", [b"1"])
        eventually(lambda: f"a.{user}-in" in topics_on(broker))
        eventually(lambda: len(kafka.read_to_end(broker.bootstrap, f"a.{user}-in")) == count)

    with RunningTask(broker.bootstrap, config) as task:
        copied(1)
        assert not Tried(broker.bootstrap, config).failed
        copied(2)
        assert (task.error, task.trace) == (None, None)


@pytest.mark.parametrize("kind", ["heartbeats", "checkpoints"])
def test_the_mirrors_companions_need_their_topics(broker, user, kind):
    failed = Tried(broker.bootstrap, mirror(broker, user, kind)).failed
    assert "no right to Write topic" in failed[f"target {kind} topic"]
    assert not Tried(broker.bootstrap, mirror(broker, "root", kind)).failed


def test_what_the_target_would_refuse_to_create_is_found(broker, user):
    config = mirror(broker, "root") | {"topics": f"{user}-in,{user}-no", "replication.factor": "3"}
    failed = Tried(broker.bootstrap, config).failed
    assert set(failed) == {"source topics", "target create rights"}
    assert f"{user}-no does not exist" in failed["source topics"]
    assert "replication" in failed["target create rights"]


def test_a_wrong_password_and_a_wrong_protocol_are_told_apart(broker, user):
    wrong = jaas("PLAIN", username="root", password="not-the-password")
    config = {"name": user, "connector.class": "mirror", "source.cluster.alias": "a"}
    config |= broker.keys("SASL", prefix="source.cluster.")
    config |= {"source.cluster.sasl.jaas.config": wrong}
    config |= broker.keys("SASL", prefix="target.cluster.")
    config |= {"target.cluster.bootstrap.servers": broker.addresses["SASLTLS"]}
    tried = Tried(broker.bootstrap, config)
    assert set(tried.failed) == {"source login", "target login"}, tried.text
    assert "Invalid username or password" in tried.failed["source login"]
    assert "needs TLS" in tried.failed["target login"]
    assert "not-the-password" not in tried.text and PASSWORD not in tried.text
