"""The process of each side, with the job's connector running in it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import ConsumerGroupState, KafkaException

from benchmarks.copy_loop import CopyProcess
from benchmarks.jobs import Job, Options
from benchmarks.outputs import Output
from benchmarks.peers import ConnectWorker, CopyLoop, Peer
from benchmarks.rig import TASKS, BenchmarkError
from tailrace.testing.sandbox import Worker
from tailrace.testing.sandbox.server import Server


@contextlib.contextmanager
def running_worker(job: Job, side: str, output: Output, options: Options) -> Iterator[Server]:
    peer = job.peers.get(side)
    if isinstance(peer, CopyLoop):
        with CopyProcess(peer, output) as process:
            yield process
        return

    bootstrap = output.worker_broker.bootstrap
    properties = {"offset.flush.interval.ms": options.interval_ms}
    config = {
        "topics": output.name,
        "tasks.max": str(TASKS),
        **output.connector(options.interval_ms),
    }
    for key, value in job.shape.encoding.keys.items():
        config[key] = value.format(registry=output.rig.registry.url, name=output.name)
    if isinstance(peer, Peer):
        worker = ConnectWorker(bootstrap, output.name, properties, peer, options.aiven)
        config |= {**output.java_keys(), **peer.connector_keys}
    else:
        worker = Worker(bootstrap, group=output.name, properties=properties)
    with worker:
        code, answer = worker.request(
            "POST", "/connectors", {"name": output.name, "config": config}
        )
        if code != 201:
            raise BenchmarkError(f"The worker refused the connector with {code}: {answer}")
        yield worker


def task_states(worker: Server, output: Output) -> list[str]:
    """Raises if the worker, its connector or a task has failed."""
    if not worker.running:
        raise BenchmarkError(f"The worker exited. Its log ends:\n{worker.log_tail()}")
    if not isinstance(worker, Worker):
        return []
    code, status = worker.request("GET", f"/connectors/{output.name}/status")
    if code != 200:
        return []
    for part in (status["connector"], *status["tasks"]):
        if part["state"] == "FAILED":
            raise BenchmarkError(f"The connector failed: {part.get('trace')}")
    return [task["state"] for task in status["tasks"]]


def has_settled(worker: Server, output: Output) -> bool:
    """Whether no rebalance is still to come. MirrorMaker's tasks form no group."""
    if not isinstance(worker, Worker):
        return True
    if task_states(worker, output) != ["RUNNING"] * TASKS:
        return False
    name = f"connect-{output.name}"
    try:
        group = output.worker_broker.admin.describe_consumer_groups([name])[name].result()
    except KafkaException:
        return False
    is_shared = group.state == ConsumerGroupState.STABLE and len(group.members) == TASKS
    return is_shared or group.state == ConsumerGroupState.DEAD


def peak_memory_bytes(worker: Server) -> int:
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
