"""Showing what real records would become. It joins no group, and writes nothing anywhere."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, cast

from tailrace.agents.mirror.loops import without_echoes
from tailrace.agents.plan import Plan, make_plan
from tailrace.agents.preview import Findings, MirrorTrial, SinkTrial, Stage, contents, idle_task
from tailrace.config.providers import Resolution
from tailrace.config.secrets import unmasked
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import InvalidConfig, Transient
from tailrace.core.events import Assigned
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.connectors import Connectors
from tailrace.service.offsets_site import Place, Scope, Site, visit
from tailrace.service.preview_samples import Sampler, spans_from
from tailrace.service.status import Json
from tailrace.service.validation import check
from tailrace.targets.transfer.settings import TransferSettings

DEFAULT_RECORDS, MAX_RECORDS = 10, 100
MAX_AT_ONCE = 2
SECONDS = 60.0
#: In characters.
MAX_TEXT = 4000
#: A text is cut only after its secrets are hidden, of which none is longer.
MAX_SECRET = 64 << 10


@dataclass(frozen=True)
class Choice:
    scope: Scope
    #: None is the connector's positions. The end of a log stands for its last records.
    place: Place | None
    limit: int


class Previews:
    def __init__(self, connectors: Connectors, worker: WorkerSettings) -> None:
        self._connectors = connectors
        self._worker = worker
        self._places = asyncio.Semaphore(MAX_AT_ONCE)

    async def run(self, name: str, config: Mapping[str, str] | None, choice: Choice) -> Json:
        """With no config, it is the stored connector's. Masks stand for that one's secrets."""
        if self._places.locked():
            raise Transient(f"This worker is making {MAX_AT_ONCE} previews: try again later")
        async with self._places:
            stored = await self._connectors.spec(name)
            if config is None:
                return await preview(await self._connectors.plan(name), choice)
            config = unmasked(config, stored.config, stored.secret_keys)
            await check(config, self._worker)
            return await preview(await on_plugin_thread(make_plan, config, self._worker), choice)


async def preview(plan: Plan, choice: Choice) -> Json:
    if not plan.connector.has_job:
        raise InvalidConfig({"connector.class": "reads no records, so there are none to preview"})
    findings = Findings()
    async with visit(plan, SECONDS) as site:
        partitions = site.partitions(choice.scope)
        spans = await spans_from(site, partitions, choice.place, choice.limit)
        await _try_out(site, spans, Sampler(site, choice.limit), findings)
    records = [
        {**origin._asdict(), "offset": offset, "outcome": _outcome(fate, plan), **fate}
        for (origin, offset), fate in sorted(findings.fates.items())
    ]
    if not records:
        findings.notes = ["there are no records there" if partitions else "no topic matches yet"]
    if any("error" in record for record in records):
        is_tolerated = plan.settings.tolerance == "all"
        fate = "are skipped" if is_tolerated else "stop the work, unless errors.tolerance=all"
        findings.notes.append(f"bad records {fate}")
    reply = {"name": plan.settings.name, "notes": findings.notes, "tables": findings.tables}
    reply |= {"records": records, "objects": findings.objects}
    return cast(Json, await compute(_shown, reply, plan.resolution))


async def _try_out(
    site: Site, spans: Mapping[TopicPartition, range], sampler: Sampler, findings: Findings
) -> None:
    plan, topics = site.plan, site.source.topics
    starts = {tp: Position(span.start, topics[tp.topic].id) for tp, span in spans.items()}
    with idle_task(plan.settings, plan.worker) as task:
        stage = _stage(plan)(task, Assigned(starts, frozenset(site.partitions())), findings)
        trial: SinkTrial | MirrorTrial
        if plan.pipeline:
            await stage.start()
            trial = SinkTrial(plan.pipeline, stage)
        elif site.is_mirror:
            trial = MirrorTrial(stage, site.link.at_home)
        else:
            raise InvalidConfig({"connector.class": "is neither a sink nor a mirror"})
        async with aclosing(sampler.samples(spans)) as samples:
            async for raw, records in samples:
                sources = await compute(contents, records)
                for offset, source in zip(records.offsets.tolist(), sources, strict=True):
                    findings.fates[raw.origin, offset]["source"] = source
                if site.is_mirror:
                    raw = await without_echoes(plan.settings, site.source, site.home, raw)
                if len(raw.headers):
                    await trial.run(raw)
        await stage.finish()
    findings.notes += sampler.notes


def _stage(plan: Plan) -> type[Stage]:
    """A worker loads a job's libraries only when it needs them."""
    match plan.connector.job.__module__:
        case "tailrace.agents.archive":
            from tailrace.agents.preview_objects import ObjectStage

            return ObjectStage
        case "tailrace.agents.iceberg":
            from tailrace.agents.preview_iceberg import IcebergStage

            return IcebergStage
    if isinstance(plan.settings, TransferSettings):
        from tailrace.agents.transfer.preview import TransferStage

        return TransferStage
    return Stage


def _outcome(fate: Json, plan: Plan) -> str:
    if "error" in fate or any(row["action"] == "reject" for row in fate.get("rows", ())):
        return "bad"
    written = {"results"} if _stage(plan) is Stage else {"objects", "rows"}
    return "written" if written & fate.keys() else "dropped"


def _shown(value: object, resolution: Resolution) -> Any:
    """A transform can put a value from a config provider into a record."""
    if isinstance(value, dict):
        return {name: _shown(item, resolution) for name, item in value.items()}
    if isinstance(value, list):
        return [_shown(item, resolution) for item in value]
    if not isinstance(value, str):
        return value
    text = resolution.hide("", value[: MAX_TEXT + MAX_SECRET])
    return text if len(value) <= MAX_TEXT else f"{text[:MAX_TEXT]}…"
