"""Keeping the configs and ACLs of copies in step with their sources."""

from contextlib import ExitStack

from tailrace.agents.job import Schedule
from tailrace.config.worker import WorkerSettings
from tailrace.targets.kafka.settings import MirrorSettings


def schedule(settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    return {}
