"""Trying a transfer's function and its database. Neither gets a record."""

from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.positions import TopicPartition
from tailrace.targets.transfer.database import MARKS_TABLE
from tailrace.targets.transfer.settings import DatabaseSettings, TransferSettings


def note_function(settings: TransferSettings, checks: Checklist) -> None:
    if settings.function_url or settings.function_plugin:
        checks.skip("function", "a call may have effects", "`tailrace preview` calls it")


async def probe_database(
    settings: DatabaseSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    note_function(settings, checks)
    fix = "check the target's address, its credentials and the user's rights"
    with checks.trying("target", f"connect to {settings.target}, and read its positions", fix):
        async with settings.open_database() as database:
            # To read a real partition's mark would end the session of a task in a long step.
            await database.marks([TopicPartition(MARKS_TABLE, 0)])
