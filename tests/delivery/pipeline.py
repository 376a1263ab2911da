"""One connector as its user sees it: a source, Connect's REST API and a target."""

from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.delivery.source import Source
from tests.support import kafka
from tests.support.waiting import eventually

WORKER_PROPERTIES = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 500}


class Pipeline:
    """`worker` takes the API calls, and may be changed for another of its cluster."""

    def __init__(self, job_class, worker, fixture, partitions):
        self.name = fixture("unique")(job_class.__name__.lower())
        self.worker = worker
        self.source = Source(fixture("kafka").bootstrap, self.name)
        self.source.add_topic(self.source.topic, partitions)
        self.job = job_class(self.source, fixture)
        self.config = {**self.job.config, "topics": self.source.topic}

    def call(self, method, route="", body=None, expect=200):
        status, answer = self.worker.request(method, f"/connectors/{self.name}{route}", body)
        assert status == expect, answer
        return answer

    def select_by_pattern(self):
        del self.config["topics"]
        self.config[self.job.pattern_key] = f"{self.name}-.*"

    def create(self, changes=None):
        self.config |= changes or {}
        body = {"name": self.name, "config": self.config}
        status, answer = self.worker.request("POST", "/connectors", body)
        assert status == 201, answer

    def update(self, changes):
        self.config |= changes
        self.call("PUT", "/config", self.config)

    def delete(self):
        self.call("DELETE", expect=204)

    def pause(self):
        self.call("PUT", "/pause", expect=202)
        self.await_tasks("PAUSED")

    def resume(self):
        self.call("PUT", "/resume", expect=202)

    def tasks(self):
        return self.call("GET", "/status")["tasks"]

    def await_tasks(self, state):
        """Wait until every task is in this state, and return them."""

        def in_state():
            tasks = self.tasks()
            wanted = [state] * int(self.config.get("tasks.max", 1))
            assert [task["state"] for task in tasks] == wanted, tasks
            return tasks

        return eventually(in_state, timeout=30)

    def await_failure(self):
        """The trace of the only task, once it has failed."""
        return self.await_tasks("FAILED")[0]["trace"]

    def await_log_fault(self, cause):
        """The trace of the only task, once it shows this."""

        def shown():
            [task] = self.await_tasks(self.job.state_at_log_fault)
            assert cause in task.get("trace", ""), task
            return task["trace"]

        return eventually(shown, timeout=30)

    def metric(self, name):
        """This connector's values of the metric, one for each set of labels."""
        status, text = self.worker.request("GET", "/metrics")
        assert status == 200
        return [
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and sample.labels.get("connector") == self.name
        ]

    def delivered(self):
        """Each (topic, partition, sequence) in the target; fails on a double or on disorder."""
        counts = Counter()
        for values in self.job.read():
            latest = {}
            for value in values:
                where, sequence = (value["topic"], value["partition"]), value["sequence"]
                counts[*where, sequence] += 1
                if counts[*where, sequence] > 1:
                    pytest.fail(f"{where}: record {sequence} arrived twice")
                if sequence < latest.get(where, sequence):
                    pytest.fail(f"{where}: record {sequence} is stored after {latest[where]}")
                latest[where] = sequence
        if unknown := counts.keys() - self.source.records():
            pytest.fail(f"never committed to the source, yet delivered: {sorted(unknown)[:5]}")
        return set(counts)

    def await_delivery(self, records=None, timeout=60):
        """Wait for these records (default: all sent so far); return all that the target holds."""
        wanted = self.source.records() if records is None else records

        def arrived():
            tasks = self._unfailed_tasks()
            delivered = self.delivered()
            missing = sorted(wanted - delivered)
            if missing:
                raise AssertionError(f"{len(missing)} records missing, from {missing[0]}: {tasks}")
            return delivered

        return eventually(arrived, timeout, interval=0.25)

    def positions(self):
        return kafka.group_offsets(self.job.group_bootstrap, f"connect-{self.name}")

    def await_commits(self, since, timeout):
        """Wait until every partition's position has moved. It reads nothing of the target."""

        def moved():
            tasks = self._unfailed_tasks()
            ahead = [tp for tp, offset in self.positions().items() if offset > since.get(tp, 0)]
            assert len(ahead) == len(self.source.written), tasks

        eventually(moved, timeout, interval=0.25)

    def _unfailed_tasks(self):
        tasks = self.tasks()
        if any(task["state"] == "FAILED" for task in tasks):
            pytest.fail(f"{self.name} has a failed task: {tasks}")
        return tasks

    def deliver(self, count):
        """Write to every partition, and wait until all that was ever written has arrived."""
        self.source.write(count)
        self.await_delivery()

    def await_flow(self, timeout=60):
        """Under steady traffic, wait until each partition delivers something newer than now."""
        self.await_delivery(self.source.records() | self.source.upcoming(), timeout)
