"""Restoring a connector's backup, in a worker or with none."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping
from dataclasses import asdict

from tailrace.agents.plan import Plan
from tailrace.agents.restore.progress import Progress
from tailrace.agents.restore.request import Request
from tailrace.config.secrets import Scrubber
from tailrace.core.errors import InvalidConfig, TailraceError
from tailrace.formats.files.backup import BackupFiles
from tailrace.service.status import Json
from tailrace.targets.objects.base import ArchiveSettings

REPORT_SECONDS = 1.0

log = logging.getLogger(__name__)


def restore(plan: Plan, options: Mapping[str, str]) -> AsyncGenerator[Json, None]:
    """Reports of progress, until one is DONE or FAILED. Closing them stops the restore.

    Raises `InvalidConfig` at once.
    """
    settings = plan.settings
    if not isinstance(settings, ArchiveSettings):
        raise InvalidConfig({"connector.class": "only an S3 or GCS sink has a backup to restore"})
    if not isinstance(settings.file_format(), BackupFiles):
        problem = "only backup files can be restored: other formats leave out parts of a record"
        raise InvalidConfig({"format.output.type": problem})
    return _reports(plan, Request.of(options))


async def _reports(plan: Plan, request: Request) -> AsyncGenerator[Json, None]:
    progress = Progress()
    scrub = Scrubber(plan.config, plan.resolution.secret_keys).scrub
    running = asyncio.create_task(_run(plan, request, progress))
    try:
        while True:
            has_ended, _ = await asyncio.wait([running], timeout=REPORT_SECONDS)
            texts = {"trouble": progress.trouble, "error": progress.error}
            if has_ended or progress.state not in ("DONE", "FAILED"):
                yield asdict(progress) | {name: scrub(text) for name, text in texts.items() if text}
            if has_ended:
                return
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


async def _run(plan: Plan, request: Request, progress: Progress) -> None:
    try:
        # It brings in Parquet's reader, which a worker may never need.
        from tailrace.agents.restore.run import run_restore

        await run_restore(plan.settings, plan.worker, request, progress)
    except TailraceError as error:
        progress.error = str(error)
    except Exception as error:
        log.exception("The restore of connector %s has failed", plan.settings.name)
        progress.error = f"{type(error).__name__}; the log has the details"
    progress.state, progress.trouble = "FAILED" if progress.error else "DONE", None
