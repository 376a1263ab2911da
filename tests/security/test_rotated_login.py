"""A worker whose own Kafka password is rotated, on a broker whose sessions are short."""

import pytest
from confluent_kafka import admin as rd

from tests.app.test_rotation import PROVIDERS
from tests.security.test_workers import put, task_of, worker_on
from tests.support import kafka
from tests.support.secured import PASSWORD, jaas
from tests.support.waiting import eventually

MECHANISM = "SCRAM-SHA-512"


@pytest.mark.slow
def test_the_worker_and_its_tasks_go_on_with_a_new_password(broker, unique, tmp_path):
    user, topic, file = unique("user"), unique("topic"), tmp_path / "kafka.properties"
    broker.add_scram_user(user)
    kinds, starts = (
        ("topic", "group", "transactional_id"),
        ("__tailrace", "east", "connect", "cluster"),
    )
    broker.allow(user, *(f"{kind} {start}* All" for kind in kinds for start in starts))
    kafka.create_topic(broker.bootstrap, topic)
    file.write_text(f"password={PASSWORD}\n")
    entry = jaas(MECHANISM, username=user, password=f"${{file:{file}:password}}")
    keys = broker.keys(MECHANISM, user) | PROVIDERS | {"sasl.jaas.config": entry}
    config = {
        "connector.class": "mirror",
        "topics": topic,
        "source.cluster.alias": "east",
        "source.cluster.bootstrap.servers": broker.bootstrap,
        "replication.factor": "1",
    }

    def copies(number):
        kafka.produce(broker.bootstrap, topic, [b"%d" % number])
        eventually(lambda: f"east.{topic}" in client.list_topics(timeout=kafka.TIMEOUT).topics)
        eventually(lambda: len(kafka.read_to_end(broker.bootstrap, f"east.{topic}")) == number)

    client = kafka.admin(broker.bootstrap)
    with worker_on(keys, unique("cluster")) as worker:
        put(worker, "copy", config)
        copies(1)
        info = rd.ScramCredentialInfo(rd.ScramMechanism.SCRAM_SHA_512, 4096)
        change = rd.UserScramCredentialUpsertion(user, info, b"the-next-one")
        client.alter_user_scram_credentials([change])[user].result(kafka.TIMEOUT)
        eventually(lambda: "refuses the SCRAM-SHA-512 login" in worker.log_path.read_text())
        file.write_text("password=the-next-one\n")
        eventually(lambda: worker.request("GET", "/health")[0] == 200)
        copies(2)
        eventually(lambda: worker.request("PUT", "/connectors/copy/pause")[0] == 202)
        eventually(lambda: task_of(worker, "copy")["state"] == "PAUSED")
        assert "the-next-one" not in worker.log_path.read_text()
