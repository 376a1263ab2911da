"""Every way into a real broker, and what each mistake looks like."""

import asyncio
import random
import time
from contextlib import aclosing

import pytest
import uvloop

from tailrace.config.connections import make_client
from tailrace.config.tls import server_context
from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.wire import apis, log
from tailrace.wire.cluster import Cluster
from tailrace.wire.connection import Connection
from tailrace.wire.tokens import tokens_for
from tests.support import kafka
from tests.support.certificates import issue
from tests.support.secured import (
    MODULES,
    PASSWORD,
    SESSION_SECONDS,
    TokenEndpoint,
    jaas,
    unsigned_token,
)
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

HOSTNAME_CHECK = "ssl.endpoint.identification.algorithm"


def cluster_id(keys):
    async def ask():
        with Cluster(make_client(keys, ""), "test") as cluster:
            await cluster.refresh([])
            return cluster.id

    return uvloop.run(ask())


def refusal(keys, kind=Fatal):
    with pytest.raises(kind) as caught:
        cluster_id(keys)
    assert PASSWORD not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("way", ["TLS", "MTLS", "SASL", *MODULES])
def test_large_and_small_frames_pass_both_ways(broker, unique, way):
    topic, rng = unique("topic"), random.Random(1)
    kafka.create_topic(broker.bootstrap, topic)
    pairs = [(b"k", rng.randbytes(size)) for size in (1, 16_300, 5 << 20, 70_000, 2)]

    async def write_and_read():
        with Cluster(make_client(broker.keys(way), ""), "test") as cluster:
            await cluster.refresh([topic])
            await log.write(cluster, topic, pairs)
            async with aclosing(log.read_all(cluster, topic)) as batches:
                return [pair async for batch in batches for pair in batch]

    assert uvloop.run(write_and_read()) == pairs


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_wrong_password(broker, mechanism):
    entry = jaas(mechanism, username="root", password=f"not-{PASSWORD}")
    message = refusal(broker.keys(mechanism) | {"sasl.jaas.config": entry})
    assert f"refuses the {mechanism} login: Authentication failed" in message


def test_a_mechanism_that_the_port_lacks(broker):
    keys = broker.keys("SASL") | {"sasl.mechanism": "SCRAM-SHA-256"}
    assert "sasl.mechanism must be one of PLAIN" in refusal(keys)


def test_an_untrusted_broker(broker):
    other = {"ssl.truststore.certificates": issue("other").certificate_pem}
    assert "its certificate is refused: unable to get" in refusal(broker.keys("TLS") | other)


def test_the_hostname_is_checked_unless_that_is_turned_off(broker):
    keys = broker.keys("TLS")
    keys["bootstrap.servers"] = keys["bootstrap.servers"].replace("127.0.0.1", "localhost")
    assert "Hostname mismatch" in refusal(keys)
    assert cluster_id(keys | {HOSTNAME_CHECK: ""}) == broker.cluster_id
    other = {"ssl.truststore.certificates": issue("other").certificate_pem}
    assert "certificate is refused" in refusal(keys | other | {HOSTNAME_CHECK: ""})


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize("identity", [{}, issue("root", issue("authority")).as_keys()], ids=len)
def test_a_missing_or_untrusted_client_certificate(broker, identity, version):
    keys = broker.keys("TLS") | {"bootstrap.servers": broker.addresses["MTLS"]} | identity
    assert "client certificate" in refusal(keys | {"ssl.enabled.protocols": version}, TailraceError)


@pytest.mark.parametrize(
    ("way", "protocol", "cause"),
    [
        ("TLS", "PLAINTEXT", "needs? TLS"),
        ("SASL", "SSL", "without TLS"),
        ("SASL", "PLAINTEXT", "need SASL"),
        ("PLAIN", "SSL", "need SASL"),
    ],
)
def test_a_wrong_protocol(broker, way, protocol, cause):
    with pytest.raises(TailraceError, match=cause):
        cluster_id(broker.keys(way) | {"security.protocol": protocol})


def test_a_login_where_none_is_wanted(broker):
    keys = broker.keys("SASL") | {"bootstrap.servers": broker.bootstrap}
    assert "does not use SASL" in refusal(keys)


def test_tokens_come_from_an_https_endpoint_and_are_kept(broker, tmp_path):
    (tmp_path / "ca.pem").write_text(broker.authority.certificate_pem)
    trust = {"ssl.truststore.location": tmp_path / "ca.pem"}
    with TokenEndpoint(tls=server_context(issue("idp", broker.authority).as_keys())) as endpoint:
        keys = broker.keys("OAUTHBEARER")
        good = keys | endpoint.keys(scope="a b", extension_pool="p", **trust)
        assert cluster_id(good) == cluster_id(good) == broker.cluster_id
        assert endpoint.granted == [{"grant_type": ["client_credentials"], "scope": ["a b"]}]
        assert "HTTP 401 invalid_client" in refusal(keys | endpoint.keys(secret="wrong", **trust))
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(keys | endpoint.keys(), Transient)


def test_a_token_serves_through_an_outage_of_its_endpoint_until_it_expires(broker, monkeypatch):
    with TokenEndpoint(lifetime=100) as endpoint:
        tokens = tokens_for(make_client(broker.keys("OAUTHBEARER") | endpoint.keys(), "").login)
        first, now = asyncio.run(tokens.token()), time.time()
        endpoint.is_down = True
        monkeypatch.setattr(time, "time", lambda: now + 90)
        assert asyncio.run(tokens.token()) == first
        monkeypatch.setattr(time, "time", lambda: now + 101)
        with pytest.raises(Transient, match="HTTP 503"):
            asyncio.run(tokens.token())


def test_a_token_file_is_read_anew(broker, tmp_path):
    file = tmp_path / "my token"
    keys = broker.keys("OAUTHBEARER") | {"sasl.oauthbearer.token.endpoint.url": file.as_uri()}
    file.write_text(unsigned_token("root", -100))
    assert "invalid_token" in refusal(keys)
    file.write_text(unsigned_token("root", 100) + "\n")
    assert cluster_id(keys) == broker.cluster_id


def test_a_login_that_has_worked_is_tried_again(broker, tmp_path):
    file = tmp_path / "token"
    file.write_text(unsigned_token("root", 100))
    keys = broker.keys("OAUTHBEARER") | {"sasl.oauthbearer.token.endpoint.url": file.as_uri()}

    async def connect_twice():
        with Cluster(make_client(keys, ""), "test") as cluster:
            first = await cluster.any_broker()
            file.write_text("expired")
            with pytest.raises(Transient, match="refuses the OAUTHBEARER login"):
                await cluster.connect(first.address, "another lane")

    uvloop.run(connect_twice())


def test_a_session_that_has_run_out_is_renewed_with_requests_kept_in_order(broker):
    async def ask_later():
        with Cluster(make_client(broker.keys("SCRAM-SHA-512"), ""), "test") as cluster:
            connection = await cluster.any_broker()
            await asyncio.sleep(SESSION_SECONDS + 0.2)
            names = [f"absent-{n}" for n in range(5)]
            sent = [connection.send(apis.METADATA, {"topics": [{"name": n}]}) for n in names]
            frames = [await frame for frame in asyncio.as_completed(sent)]
            assert [connection.decode(apis.METADATA, f).topics[0].name for f in frames] == names

    uvloop.run(ask_later())


def test_a_mirror_runs_undisturbed_through_sessions_and_tokens(broker, unique, monkeypatch):
    topic, faults = unique("topic"), []
    kafka.create_topic(broker.bootstrap, topic)
    lost = Connection.connection_lost

    def note_hang_up(connection, error):
        if not connection.closed:
            faults.append(connection.address)
        lost(connection, error)

    monkeypatch.setattr(Connection, "connection_lost", note_hang_up)
    with TokenEndpoint(lifetime=5) as endpoint:
        config = {
            "name": unique("mirror"),
            "connector.class": "mirror",
            "topics": topic,
            "replication.factor": "1",
            "source.cluster.alias": "east",
            "exactly.once.support": "required",
            **broker.keys("OAUTHBEARER", prefix="source.cluster."),
            **{f"source.consumer.{k}": value for k, value in endpoint.keys().items()},
            **broker.keys("SCRAM-SHA-256", prefix="target.cluster."),
        }
        producer, values = kafka.producer(broker.bootstrap), []
        with RunningTask(broker.bootstrap, config) as task:

            def has_renewed_its_token():
                assert task.error is None
                values.append(b"%d" % len(values))
                producer.produce(topic, values[-1])
                return len(endpoint.granted) >= 2

            eventually(has_renewed_its_token, interval=0.01)
            producer.flush()
            copy = f"east.{topic}"
            eventually(lambda: len(kafka.read_to_end(broker.bootstrap, copy)) >= len(values))
            assert (task.trace, task.error, faults) == (None, None, [])
    copied = kafka.read_to_end(broker.bootstrap, copy, "read_uncommitted")
    assert [message.value() for message in copied] == values
