"""A mirror that logs in through stored connections, on a worker with the least rights."""

from tests.security.test_workers import documented_rights, put, task_of, worker_on
from tests.support import kafka
from tests.support.secured import PASSWORD, jaas
from tests.support.vault import OLD_KEY
from tests.support.waiting import eventually


def test_a_mirror_logs_in_through_connections_that_need_no_rights_of_their_own(broker, unique):
    cluster, topic, wrong = unique("cluster"), unique("topic"), 'wr"ong\\pass-Zq7Xv9'
    broker.allow(cluster, *documented_rights("A worker", cluster=cluster))
    kafka.create_topic(broker.bootstrap, topic)
    kafka.produce(broker.bootstrap, topic, [b"record"])
    login = jaas("SCRAM-SHA-512", username="root", password="${secret:east}")
    east, west = broker.keys("SCRAM-SHA-512") | {"sasl.jaas.config": login}, broker.keys("MTLS")
    own = broker.keys("MTLS", cluster) | {"tailrace.secret.keys": OLD_KEY}
    with worker_on(own, cluster) as worker:
        assert worker.request("PUT", "/secrets/east", {"value": wrong})[0] == 201
        for name, config in (("east", east), ("west", west)):
            body = {"type": "kafka", "config": config}
            assert worker.request("PUT", f"/connections/{name}", body)[0] == 201
        mirror = {
            "connector.class": "mirror",
            "topics": topic,
            "replication.factor": "1",
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": "${connection:east}",
            "target.cluster.bootstrap.servers": "${connection:west}",
        }
        put(worker, "mirror", mirror)
        seen = eventually(lambda: task_of(worker, "mirror").get("trace", False))
        assert "refuses the SCRAM-SHA-512 login" in seen
        assert worker.request("PUT", "/secrets/east", {"value": PASSWORD})[0] == 200
        eventually(lambda: len(kafka.read_to_end(broker.bootstrap, f"east.{topic}")) == 1)
        seen += worker.log_path.read_text() + repr(worker.request("GET", "/connections"))
    for name in kafka.admin(broker.bootstrap).list_topics(timeout=kafka.TIMEOUT).topics:
        if cluster in name or name == "__consumer_offsets":
            seen += repr([each.value() for each in kafka.read_to_end(broker.bootstrap, name)])
    for text in ("Zq7Xv9", PASSWORD, west["ssl.keystore.key"].splitlines()[2]):
        assert text not in seen
