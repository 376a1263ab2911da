"""The mirror's parts, put together."""

from contextlib import ExitStack

from tailrace.agents.job import Connector, Schedule
from tailrace.agents.mirror import trim, upkeep
from tailrace.agents.mirror.job import mirror
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.probe import probe
from tailrace.config.worker import WorkerSettings
from tailrace.targets.kafka.settings import MirrorSettings


def chores(settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    schedules = [part.schedule(settings, worker, stack) for part in (upkeep, trim)]
    return {chore: interval for schedule in schedules for chore, interval in schedule.items()}


CONNECTOR = Connector(
    MirrorSettings,
    mirror,
    kind="source",
    link=MirrorLink,
    chores=chores,
    probe=probe,
    verifier="tailrace.agents.verify.mirror:verify",
)
