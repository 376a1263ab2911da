"""A mirror whose first task is stopped, in a real worker."""

from tailrace.testing.sandbox import Worker
from tests.support import kafka as kafkas
from tests.support.waiting import eventually


def test_the_chores_pass_on_and_a_stop_outlives_the_worker(kafka, target_kafka, unique):
    name = unique("orders")
    path = f"/connectors/{name}"
    kafkas.create_topic(kafka.bootstrap, name, 2)
    config = {
        "connector.class": "mirror",
        "source.cluster.alias": "a",
        "source.cluster.bootstrap.servers": kafka.bootstrap,
        "target.cluster.alias": "b",
        "target.cluster.bootstrap.servers": target_kafka.bootstrap,
        "topics": name,
        "replication.factor": 1,
        "heartbeats.replication.enabled": False,
        "tasks.max": 2,
    }

    def is_so(worker, states, *, measures):
        tasks = worker.request("GET", f"{path}/status")[1]["tasks"]
        assert [task["state"] for task in tasks] == states
        gauge = f'tailrace_lag_records{{connector="{name}"'
        assert (gauge in worker.request("GET", "/metrics")[1]) == measures

    with Worker(target_kafka.bootstrap, name, {"heartbeat.interval.ms": 200}) as worker:
        code, reply = worker.request("PUT", f"{path}/config", config)
        assert code == 201, reply
        eventually(lambda: is_so(worker, ["RUNNING", "RUNNING"], measures=True))
        worker.request("PUT", f"{path}/tasks/0/stop")
        eventually(lambda: is_so(worker, ["STOPPED", "RUNNING"], measures=True))

        worker.stop()
        for partition in (0, 1):
            kafkas.produce(kafka.bootstrap, name, [b"a"], partition)
        worker.start()
        eventually(lambda: len(kafkas.read_to_end(target_kafka.bootstrap, f"a.{name}")) == 2)
        eventually(lambda: is_so(worker, ["STOPPED", "RUNNING"], measures=True))
        worker.request("PUT", f"{path}/tasks/1/stop")
        eventually(lambda: is_so(worker, ["STOPPED", "STOPPED"], measures=False))
