"""Verifying a connector, in a worker or with none. It joins no group, and writes nothing."""

import asyncio
import logging
import math
import pkgutil
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from tailrace.agents.plan import Plan
from tailrace.agents.verify.check import Check, Checker
from tailrace.agents.verify.offsets import as_set
from tailrace.agents.verify.request import Request
from tailrace.agents.verify.verdict import conclude
from tailrace.config.secrets import Scrubber
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError, Transient
from tailrace.core.plugins import on_plugin_thread
from tailrace.service.connectors import Connectors
from tailrace.service.offsets_site import answering, visit
from tailrace.service.status import Json
from tailrace.service.verify_scope import prepare
from tailrace.tables.history import History, Revision

MAX_AT_ONCE = 2
REPORT_SECONDS = 1.0
#: For finding the positions and reading the dead letters.
PREPARE_SECONDS = 600.0
#: The fields of a report that may pass on what a library or a server has said.
_TEXTS = ("why", "where", "notes")

log = logging.getLogger(__name__)


class Verifications:
    def __init__(self, connectors: Connectors) -> None:
        self._connectors = connectors
        self._places = asyncio.Semaphore(MAX_AT_ONCE)

    async def run(self, name: str, options: Mapping[str, str]) -> AsyncGenerator[Json, None]:
        if self._places.locked():
            raise Transient(f"This worker is running {MAX_AT_ONCE} verifications: try again later")
        async with self._places:
            plan, spec = await self._connectors.plan(name), await self._connectors.spec(name)
            revisions = []
            with suppress(Fatal):  # A later release has stored its history.
                revisions = await compute(History.of(spec.history).up_to, spec.config, [])
            async with aclosing(verify(plan, options, revisions)) as lines:
                async for line in lines:
                    yield line


async def verify(
    plan: Plan, options: Mapping[str, str], revisions: list[Revision] | None = None
) -> AsyncGenerator[Json, None]:
    """Lines of progress, and then the report, whose state is DONE. Closing them stops the work.

    A request that is refused raises before the first line.
    """
    request, began = Request.of(options), time.monotonic()
    if not plan.connector.verifier:
        raise InvalidConfig({"connector.class": "this kind of connector cannot be verified"})
    checker: Checker = await on_plugin_thread(pkgutil.resolve_name, plan.connector.verifier)
    async with visit(plan, math.inf) as site:
        async with answering(plan, PREPARE_SECONDS):
            check = await prepare(site, request, revisions or [])
        running = asyncio.create_task(_run(checker, check, request))
        try:
            while not running.done():
                yield _progress(check, began)
                await asyncio.wait([running], timeout=REPORT_SECONDS)
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
    yield _progress(check, began) | {"state": "DONE"} | running.result()


def _progress(check: Check, began: float) -> Json:
    return {
        "name": check.plan.settings.name,
        "state": "RUNNING",
        "seconds": round(time.monotonic() - began, 3),
        "offsets": sum(map(len, check.spans.values())),
        "source_records": check.report.source_records,
        "target_rows": check.report.target_rows,
    }


async def _run(checker: Checker, check: Check, request: Request) -> Json:
    try:
        await checker(check)
    except TailraceError as error:
        check.report.unchecked(f"the comparison ended early: {error}")
    except Exception as error:
        log.exception("Verifying connector %s has failed", check.plan.settings.name)
        cause = f"{type(error).__name__}; the log has the details"
        check.report.unchecked(f"the comparison ended early: {cause}")
    return await compute(_concluded, check, request)


def _concluded(check: Check, request: Request) -> Json:
    plan = check.plan
    for tp, tally in check.report.tallies.items():
        for (kind, _), offsets in tally.problems.items():
            if request.until is not None:
                offsets &= as_set(range(tally.span.stop))
            if kind == "reordered":
                offsets -= check.letters.replayed(tp)
    starts_late = check.link.offset_reset == "latest"
    report = conclude(check.report, request.max_findings, starts_late=starts_late)
    scrub = Scrubber(plan.config, plan.resolution.secret_keys).scrub

    def hidden(value: Any, is_text: bool = False) -> Any:
        if isinstance(value, dict):
            return {name: hidden(item, name in _TEXTS) for name, item in value.items()}
        if isinstance(value, list):
            return [hidden(item, is_text) for item in value]
        return scrub(plan.resolution.hide("", value)) if is_text else value

    return dict(hidden(report))
