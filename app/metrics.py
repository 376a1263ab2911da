"""The Prometheus page: the process's metrics, and the state of this worker's tasks."""

from collections.abc import Iterator

from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.agents.placement import place
from tailrace.agents.pulse import VERSION
from tailrace.service.status import last_commits, reported_status, running_reports, staleness
from tailrace.tables.cluster import Cluster


class WorkerMetrics(Collector):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        cluster = self._cluster
        for metric in REGISTRY.collect():
            # A deleted connector's series are freed only at the next pulse.
            metric.samples = [
                sample
                for sample in metric.samples
                if "connector" not in sample.labels
                or cluster.specs[sample.labels["connector"]].exists
            ]
            yield metric
        yield from self._worker_metrics()
        if cluster.workers:
            yield from self._task_metrics()

    def _worker_metrics(self) -> Iterator[Metric]:
        cluster = self._cluster
        yield GaugeMetricFamily("tailrace_workers", "Live workers.", len(cluster.workers))
        yield GaugeMetricFamily(
            "tailrace_memory_limit_bytes", "The memory budget.", cluster.settings.memory_bytes
        )
        yield GaugeMetricFamily(
            "tailrace_kafka_up", "1 while the worker's own Kafka answers.", not staleness(cluster)
        )
        build = GaugeMetricFamily("tailrace_build_info", "Always 1.", labels=["version"])
        build.add_metric([VERSION], 1)
        yield build

    def _task_metrics(self) -> Iterator[Metric]:
        cluster = self._cluster
        states = GaugeMetricFamily(
            "tailrace_task_state",
            "1 for the state of each task that is placed on this worker.",
            labels=["connector", "task", "state"],
        )
        retrying = GaugeMetricFamily(
            "tailrace_task_retrying",
            "1 while a running task is waiting out a fault.",
            labels=["connector", "task"],
        )
        held = GaugeMetricFamily(
            "tailrace_held_partitions",
            "Partitions that a running task holds back.",
            labels=["connector", "task"],
        )
        commits = GaugeMetricFamily(
            "tailrace_table_last_commit_timestamp_seconds",
            "When a connector last committed to a table, on the worker of its first task.",
            labels=["connector", "table"],
        )
        for spec in cluster.specs.existing():
            if place(spec.name, 0, cluster.workers) == cluster.me:
                for table, at in last_commits(cluster, spec).items():
                    commits.add_metric([spec.name, table], at)
            counts = {index: each.held for index, each in running_reports(cluster, spec).items()}
            for task in reported_status(cluster, spec)["tasks"]:
                if place(spec.name, task["id"], cluster.workers) == cluster.me:
                    labels = [spec.name, str(task["id"])]
                    states.add_metric([*labels, task["state"]], 1)
                    has_fault = "trace" in task or bool(cluster.outage)
                    retrying.add_metric(labels, task["state"] == "RUNNING" and has_fault)
                    held.add_metric(labels, counts.get(task["id"], 0))
        yield from (states, retrying, held, commits)
