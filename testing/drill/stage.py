"""Workers that run the jobs under traffic, as seen from outside."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tailrace.testing.drill.background import Background
from tailrace.testing.drill.jobs import JOBS
from tailrace.testing.drill.servers import SOURCE, Servers
from tailrace.testing.drill.traffic import TOPIC, Tally, Traffic
from tailrace.testing.sandbox import SandboxError, Worker
from tailrace.testing.sandbox.foreground import sigterm_as_interrupt

MIN_PARTITIONS = 4
#: A job that takes longer than this to deliver has stalled.
STALL_SECONDS = 120
POLL_SECONDS = 0.2


class Stage:
    def __init__(self, stack: ExitStack, jobs: Sequence[str], workers: int, seed: int) -> None:
        #: What went wrong, apart from the data.
        self.findings: list[str] = []
        self.servers = Servers(stack, stack.enter_context(Background()))
        self.traffic = Traffic(max(MIN_PARTITIONS, workers), seed)
        self._source = self.servers.source
        self.jobs = {name: JOBS[name](self.servers, self.traffic.partitions) for name in jobs}
        bootstrap = self.servers.relays[SOURCE].address
        self.workers = {f"worker-{n + 1}": Worker(bootstrap) for n in range(workers)}
        for name, worker in self.workers.items():
            self.servers.add(name, worker)
        self._killed: set[str] = set()

    def begin(self, stack: ExitStack) -> None:
        """Returns once every job delivers."""
        self.servers.start()
        flowing = self.traffic.flowing(self._source.bootstrap)
        stack.enter_context(self.servers.background.within(flowing))
        for name, job in self.jobs.items():
            stack.enter_context(job.watching())
            config = job.config | {"topics": TOPIC, "tasks.max": str(len(self.workers))}
            status, answer = self.any_worker().request("PUT", f"/connectors/{name}/config", config)
            if status != 201:
                raise SandboxError(f"The worker refused {name}: {answer}")
        if None in self.await_flow().values():
            raise SandboxError("\n".join(self.findings))

    def any_worker(self) -> Worker:
        return next(worker for worker in self.workers.values() if worker.running)

    def kill_worker(self, name: str) -> None:
        """It stays away until `revive_workers`."""
        self.workers[name].kill()
        self._killed.add(name)

    def stop_worker(self, name: str) -> None:
        worker = self.workers[name]
        try:
            worker.stop()
        except SandboxError:
            self.findings.append(f"{name} did not stop when it was told to")
        else:
            if worker.exit_code:
                self.findings.append(f"{name} exited with {worker.exit_code} when told to stop")
        self._killed.add(name)

    def revive_workers(self) -> None:
        while self._killed:
            self.workers[self._killed.pop()].start(wait=False)

    def await_flow(self) -> dict[str, float | None]:
        """How long each job takes to deliver a record that is yet to be sent, in every partition.

        A job that stalls has None.
        """
        return self._await(self.traffic.sent + 1)

    def drain(self) -> None:
        self.servers.background.run(self.traffic.end())
        self._await(self.traffic.sent)

    def await_positions(self) -> None:
        """A position follows its data, and `tailrace verify` reads no further than that."""
        deadline = time.monotonic() + STALL_SECONDS
        for name in self.jobs:
            while self._committed(name) < self.traffic.total and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)

    def tally(self) -> dict[str, Tally]:
        """The workers stop first, which writes out all that they hold: no late double can hide."""
        self.note_failed_tasks()
        for name in self.workers:
            self.stop_worker(name)
        return {
            name: self.traffic.tally(job.read(), job.is_ordered) for name, job in self.jobs.items()
        }

    def look_after(self) -> None:
        """Nothing supervises a worker here, so one that exits is a finding."""
        self.traffic.check()
        for name, server in self.servers.by_name.items():
            if server.running or name in self._killed:
                continue
            if name not in self.workers:
                raise server.failure("exited")
            server.kill()
            self.findings.append(f"{name} exited by itself, with {server.exit_code}")
            server.start(wait=False)

    def note_failed_tasks(self) -> None:
        """The data would not show them, since the other tasks take over their partitions."""
        for name in self.jobs:
            failed = (f"{name}: {_told(t)}" for t in self._tasks(name) if t["state"] == "FAILED")
            self.findings += [finding for finding in failed if finding not in self.findings]

    def keep_logs(self, folder: Path) -> None:
        for name, server in self.servers.by_name.items():
            with suppress(FileNotFoundError):
                shutil.copy(server.log_path, folder / f"{name}.log")

    def _await(self, count: int) -> dict[str, float | None]:
        began = time.monotonic()
        waits: dict[str, float | None] = dict.fromkeys(self.jobs)
        while late := [name for name, wait in waits.items() if wait is None]:
            if time.monotonic() - began > STALL_SECONDS:
                self.findings += [f"{name} stalled: {self._trouble(name)}" for name in late]
                break
            time.sleep(POLL_SECONDS)
            self.look_after()
            for name in late:
                if self.jobs[name].has_reached(count):
                    waits[name] = time.monotonic() - began
        return waits

    def _committed(self, name: str) -> int:
        status, answer = self.any_worker().request("GET", f"/connectors/{name}/lag")
        return sum(row["position"] or 0 for row in answer["partitions"]) if status == 200 else 0

    def _trouble(self, name: str) -> str:
        return "; ".join(map(_told, self._tasks(name))) or "no worker tells of its tasks"

    def _tasks(self, name: str) -> list[dict[str, Any]]:
        """As the first worker that answers sees them. Another may be starting."""
        for worker in self.workers.values():
            with suppress(OSError):
                status, answer = worker.request("GET", f"/connectors/{name}/status")
                if status == 200:
                    return answer["tasks"]
        return []


def _told(task: dict[str, Any]) -> str:
    return f"task {task['id']} is {task['state']} {task.get('trace', '')}".strip()


@contextmanager
def staged(jobs: Sequence[str], workers: int, seed: int, logs: Path) -> Iterator[Stage]:
    """However the block ends, the servers end too, and leave only their logs, in `logs`."""
    with sigterm_as_interrupt(), ExitStack() as stack:
        stack.enter_context(_own_log(logs / "drill.log"))
        stage = Stage(stack, jobs, workers, seed)
        stack.callback(stage.keep_logs, logs)
        stage.begin(stack)
        yield stage


@contextmanager
def _own_log(path: Path) -> Iterator[None]:
    """The drill's own clients complain of each fault, which would drown its progress."""
    handler = logging.FileHandler(path, "w")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.close()
