"""Validation that also tries a connector's connections and rights."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from tailrace.agents.link import SinkLink
from tailrace.agents.outlet import side_clients
from tailrace.agents.plan import Plan, make_plan
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.clients import connector_client
from tailrace.config.connector import SinkSettings
from tailrace.config.pipeline import SideTopic
from tailrace.config.secrets import Scrubber, unmasked
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Check, Checklist
from tailrace.core.errors import InvalidConfig
from tailrace.core.plugins import on_plugin_thread
from tailrace.formats.steps import Step
from tailrace.service.status import Json
from tailrace.service.validation import check
from tailrace.tables.specs import Spec
from tailrace.targets.kafka.probe import CLIENT_ID, KafkaProbe, fail_for, some
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape

DEADLINE_SECONDS = 20.0
MAX_TEXT_LENGTH = 2000
SIDE_TOPICS = {"letters": "dead-letter", "success": "success report", "error": "error report"}

Probe = Callable[[Checklist], Awaitable[None]]


async def try_out(
    config: Mapping[str, str],
    worker: WorkerSettings,
    stored: Spec | None = None,
    seconds: float = DEADLINE_SECONDS,
) -> Json:
    """The config's masks stand for the secrets of `stored`. A refused config is a failed check."""
    try:
        if stored:
            config = unmasked(config, stored.config, stored.secret_keys)
        checked = await check(config, worker)
        plan = await on_plugin_thread(make_plan, config, worker)
    except InvalidConfig as error:
        problems = error.problems.items()
        checks = [Check("config", f"read {k}", "failed", t, f"correct {k}") for k, t in problems]
        return _reply(config["name"], [asdict(each) for each in checks], [])
    checks = [Check("config", "read the keys")]
    checks += [
        Check("config", f"read {name}", "warning", f"it has no effect: {why}", f"remove {name}")
        for name, why in checked.notes.items()
    ]
    for found in await asyncio.gather(*(_run(probe, seconds) for probe in _probes(plan))):
        checks += found
    scrubber = Scrubber(plan.resolution.config, checked.secret_keys)

    def shown(each: Check) -> Json:
        texts = {"tried": each.tried, "cause": each.cause, "fix": each.fix}
        return asdict(each) | {
            part: scrubber.scrub(plan.resolution.hide("", text))[:MAX_TEXT_LENGTH]
            for part, text in texts.items()
        }

    return _reply(config["name"], list(map(shown, checks)), checked.remarks)


def _reply(name: str, checks: list[Json], notes: list[str]) -> Json:
    is_ok = all(each["result"] != "failed" for each in checks)
    return {"name": name, "ok": is_ok, "checks": checks, "notes": notes}


async def _run(probe: Probe, seconds: float) -> Checklist:
    """A fault outside any check, or the deadline, is a check of its own."""
    checks, rest = Checklist(), Checklist()
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            with rest.trying("remaining checks", f"finish within {seconds:g} seconds"):
                await probe(checks)
    checks += [each for each in rest if not each.is_ok]
    return checks


def _probes(plan: Plan) -> Iterator[Probe]:
    settings = plan.settings
    if isinstance(settings, SinkSettings):
        yield partial(_source, settings, plan.worker)
        for role, topic in settings.side_topics(settings.name).items():
            yield partial(_side_topic, settings, plan.worker, role, topic)
    for step in plan.pipeline.converters.values() if plan.pipeline else ():
        if hasattr(step.settings, "schemas") and hasattr(step.settings.schemas, "probe"):
            yield partial(_registry, step)
    if plan.connector.probe:
        yield partial(plan.connector.probe, settings, plan.worker)
        return
    if not isinstance(settings, SinkSettings):
        yield from (partial(_client, plan, name) for name in settings.main_clients)
    yield _no_probe


async def _no_probe(checks: Checklist) -> None:
    checks.skip("target", "this kind of connector has no checks of its own")


async def _client(plan: Plan, name: str, checks: Checklist) -> None:
    with Cluster(connector_client(name, plan.settings, plan.worker), CLIENT_ID) as cluster:
        await KafkaProbe(cluster, checks, name).reach()


async def _source(settings: SinkSettings, worker: WorkerSettings, checks: Checklist) -> None:
    link = SinkLink(settings, worker)
    with Cluster(link.source, CLIENT_ID, lenient=True) as cluster:
        kafka = KafkaProbe(cluster, checks)
        if not await kafka.reach():
            return
        topics: list[str] = []
        with checks.trying("topics", "look for the topics to read") as listed:
            topics = list((await link.discover(cluster, cluster)).topics)
            listed.tried += f": {some(topics)}" if topics else ""
            if cluster.denied:
                listed.end("not_checkable", f"no right to Describe {some(cluster.denied)}")
            elif not topics:
                listed.end("warning", "no topic matches yet", "check the pattern, and the rights")
            topics += cluster.denied
            absent = (name for name in settings.topic_names if name not in topics)
            failures = (LookupError(f"topic {name} does not exist") for name in absent)
            fail_for(listed, failures, "create it, or correct topics")
        if topics:
            await kafka.topics("read rights", topics, "Read")
        await kafka.group(link.group)
        shape = Shape(1, 0, log.COMPACTED)
        await kafka.own_topic("positions topic", POSITIONS_TOPIC, shape, "Read", "Write")


async def _side_topic(
    settings: SinkSettings, worker: WorkerSettings, role: str, topic: SideTopic, checks: Checklist
) -> None:
    producer, admin = await asyncio.to_thread(side_clients, role, settings, worker)
    with Cluster(producer, CLIENT_ID) as cluster, Cluster(admin, CLIENT_ID) as creator:
        kafka = KafkaProbe(cluster, checks, SIDE_TOPICS[role])
        if await kafka.reach():
            needed = ("Read", "Write") if role == "letters" else ("Write",)
            shape = Shape(topic.partitions, topic.replicas or 0, {})
            await kafka.own_topic("topic", topic.name, shape, *needed, admin=creator)


async def _registry(converter: Step, checks: Checklist) -> None:
    fix = f"check {converter.label}.converter.schema.registry.url and its credentials"
    with checks.trying(f"{converter.label} schema registry", "ask it for a schema", fix):
        await converter.settings.schemas.probe()
