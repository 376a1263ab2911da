"""The kinds of fault, and a seeded series of them."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tailrace.config.worker import WorkerSettings
from tailrace.testing.drill.jobs import JOBS
from tailrace.testing.drill.servers import DATABASE, SOURCE, STORE, TARGET
from tailrace.testing.drill.stage import Stage
from tailrace.testing.sandbox.store_proxy import Answer

SESSION_SECONDS = WorkerSettings.model_fields["session_timeout_ms"].default / 1000
#: How long before a cut the answers are lost, so that some commits have an unclear result.
UNANSWERED_SECONDS = 0.7


@dataclass(frozen=True)
class Fault:
    kind: str
    #: The name of a server or a worker.
    victim: str
    #: How long it lasts, if its kind leaves that open.
    seconds: float
    #: The wait before it, so that faults strike at any point between two commits.
    pause: float

    def strike(self, stage: Stage) -> None:
        """Returns at the fault's end."""
        KINDS[self.kind].strike(stage, self)


@dataclass(frozen=True)
class Kind:
    strike: Callable[[Stage, Fault], None]
    #: The server that it hits, or None for one of the workers.
    server: str | None = None
    seconds: tuple[float, float] = (0, 0)
    min_workers: int = 1


def _kill_worker(stage: Stage, fault: Fault) -> None:
    """It is started again at once, so it may be back before the others have missed it."""
    stage.kill_worker(fault.victim)
    stage.revive_workers()


def _lose_worker(stage: Stage, fault: Fault) -> None:
    stage.kill_worker(fault.victim)


def _restart_worker(stage: Stage, fault: Fault) -> None:
    stage.stop_worker(fault.victim)
    stage.revive_workers()
    stage.workers[fault.victim].wait_until_ready()


def _freeze_worker(stage: Stage, fault: Fault) -> None:
    """It wakes up believing that it still owns its partitions."""
    worker = stage.workers[fault.victim]
    worker.freeze()
    time.sleep(fault.seconds)
    worker.thaw()


def _restart_broker(stage: Stage, fault: Fault) -> None:
    broker = stage.servers.by_name[fault.victim]
    broker.stop()
    broker.start()


def _kill_broker(stage: Stage, fault: Fault) -> None:
    broker = stage.servers.by_name[fault.victim]
    broker.kill()
    broker.start()


def _cut(stage: Stage, fault: Fault) -> None:
    relay = stage.servers.relays[fault.victim]
    relay.swallow_answers()
    time.sleep(UNANSWERED_SECONDS)
    relay.cut()
    time.sleep(fault.seconds)
    relay.mend()


def _fail_store(answers: list[Answer | None], stage: Stage, fault: Fault) -> None:
    """Each request gets one of the `answers`, where None is the store's own."""
    proxy, rng = stage.servers.store_proxy, random.Random(fault.seconds)
    proxy.answer = lambda request: rng.choice(answers)
    time.sleep(fault.seconds)
    proxy.answer = lambda request: None


def _in_store(*answers: Answer | None) -> Kind:
    return Kind(partial(_fail_store, list(answers)), STORE, (1.5, 4))


KINDS = {
    "worker-kill": Kind(_kill_worker),
    "worker-loss": Kind(_lose_worker, min_workers=2),
    "worker-restart": Kind(_restart_worker),
    "short-freeze": Kind(_freeze_worker, seconds=(1, SESSION_SECONDS * 0.6)),
    "long-freeze": Kind(_freeze_worker, seconds=(SESSION_SECONDS + 0.5, SESSION_SECONDS + 4)),
    "source-restart": Kind(_restart_broker, SOURCE),
    "source-kill": Kind(_kill_broker, SOURCE),
    "source-cut": Kind(_cut, SOURCE, (0.1, 3)),
    "target-restart": Kind(_restart_broker, TARGET),
    "target-kill": Kind(_kill_broker, TARGET),
    "target-cut": Kind(_cut, TARGET, (0.1, 3)),
    "database-cut": Kind(_cut, DATABASE, (0.1, 3)),
    "store-errors": _in_store((500, "InternalError"), (502, None), "break off", None),
    "store-throttling": _in_store((503, "SlowDown"), (503, "SlowDown"), None),
    "store-lost-answers": _in_store("lose answer", "lose answer", None),
    "store-outage": _in_store("hang up"),
}


def possible_kinds(jobs: Collection[str], workers: int) -> list[str]:
    victims = {None, SOURCE, *(JOBS[job].writes_to for job in jobs)}
    return [
        name
        for name, kind in KINDS.items()
        if kind.server in victims and workers >= kind.min_workers
    ]


def series(kinds: list[str], workers: list[str], count: int, seed: int) -> list[Fault]:
    """Every kind comes once before any comes again. A longer series begins with a shorter one."""
    rng = random.Random(seed)

    def endless() -> Iterator[Fault]:
        while True:
            for name in rng.sample(kinds, len(kinds)):
                kind = KINDS[name]
                victim = kind.server or rng.choice(workers)
                yield Fault(name, victim, rng.uniform(*kind.seconds), rng.uniform(0, 0.5))

    return list(islice(endless(), count))
