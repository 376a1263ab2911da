"""Validation that also tries a connector's connections and rights."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial

from tailrace.agents.link import SinkLink
from tailrace.agents.outlet import side_clients
from tailrace.agents.plan import Plan, make_plan
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.connector import SinkSettings
from tailrace.config.pipeline import SideTopic
from tailrace.config.secrets import Scrubber, unmasked
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import CONFIG, Check, Checklist
from tailrace.core.errors import InvalidConfig, Transient
from tailrace.core.plugins import on_plugin_thread
from tailrace.formats.registry.settings import RegistrySettings
from tailrace.service.connectors import Connectors
from tailrace.service.status import Json
from tailrace.service.validation import check, check_size
from tailrace.tables.cluster import Cluster as Workers
from tailrace.tables.specs import Spec
from tailrace.targets.kafka.probe import CLIENT_ID, COMPACTED, KafkaProbe, fail_for, some
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape

MAX_AT_ONCE = 8
MAX_TEXT_LENGTH = 2000
SIDE_TOPICS = {"letters": "dead-letter", "success": "success report", "error": "error report"}

Probe = Callable[[Checklist], Awaitable[None]]


class Trials:
    def __init__(self, cluster: Workers) -> None:
        self._cluster = cluster
        self._places = asyncio.Semaphore(MAX_AT_ONCE)

    async def run(self, config: Mapping[str, str], seconds: float) -> Json:
        """Masks stand for the secrets of the stored connector with the config's name."""
        if self._places.locked():
            raise Transient(f"This worker is checking {MAX_AT_ONCE} connectors: try again later")
        async with self._places:
            await Connectors(self._cluster).refresh()
            stored = self._cluster.specs[config["name"]]
            return await try_out(config, self._cluster.settings, stored, seconds)


async def try_out(
    config: Mapping[str, str], worker: WorkerSettings, stored: Spec, seconds: float
) -> Json:
    """A refused config is a failed check, and nothing is tried with it."""
    try:
        check_size(config)
        config = unmasked(config, stored.config, stored.secret_keys)
        checked = await check(config, worker)
        plan = await on_plugin_thread(make_plan, config, worker)
    except InvalidConfig as error:
        checks = [
            Check(CONFIG, f"read {name}", "failed", f"{name}: {text}", f"correct {name}")
            for name, text in error.problems.items()
        ]
        return _reply(config["name"], checks, [])
    checks = [Check(CONFIG, "read the keys")]
    checks += [
        Check(CONFIG, f"read {name}", "warning", f"{name} has no effect: {why}", f"remove {name}")
        for name, why in checked.notes.items()
    ]
    scrubber = Scrubber(plan.resolution.config, checked.secret_keys)

    def shown(text: str) -> str:
        text = scrubber.scrub(plan.resolution.hide("", text))[:MAX_TEXT_LENGTH]
        return text.encode(errors="replace").decode()

    for found in await asyncio.gather(*(_run(probe, seconds) for probe in _probes(plan))):
        checks += [
            replace(each, tried=shown(each.tried), cause=shown(each.cause), fix=shown(each.fix))
            for each in found
        ]
    return _reply(config["name"], checks, checked.remarks)


def _reply(name: str, checks: list[Check], notes: list[str]) -> Json:
    is_ok = all(each.result != "failed" for each in checks)
    return {"name": name, "ok": is_ok, "checks": list(map(asdict, checks)), "notes": notes}


async def _run(probe: Probe, seconds: float) -> Checklist:
    """A fault outside any check, or the deadline, is a check of its own."""
    checks, rest = Checklist(), Checklist()
    with rest.trying("remaining checks", f"finish within {seconds:g} seconds") as whole:
        try:
            await asyncio.wait_for(probe(checks), seconds)
        except TimeoutError:
            fix = "mend what gave no answer, or allow more time"
            whole.end("failed", f"the {seconds:g} seconds ran out before them", fix)
    checks += [each for each in rest if not each.is_ok]
    return checks


def _probes(plan: Plan) -> Iterator[Probe]:
    settings = plan.settings
    if isinstance(settings, SinkSettings):
        yield partial(_source, settings, plan.worker)
        for role, topic in settings.side_topics(settings.name).items():
            yield partial(probe_side_topic, settings, plan.worker, role, topic)
    for column, converter in plan.pipeline.converters.items() if plan.pipeline else ():
        if isinstance(converter.settings, RegistrySettings):
            yield partial(_registry, column, converter.settings)
    yield (
        partial(plan.connector.probe, settings, plan.worker) if plan.connector.probe else _no_probe
    )


async def _no_probe(checks: Checklist) -> None:
    checks.skip("target", "this kind of connector has no checks of its own")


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
                listed.end(
                    "not_checkable", f"no right to see whether {some(cluster.denied)} exists"
                )
            elif not topics:
                listed.end("warning", "no topic matches yet", "check the pattern, and the rights")
            topics += cluster.denied
            absent = [f"topic {n} does not exist" for n in settings.topic_names if n not in topics]
            fail_for(listed, absent, "create it, or correct topics")
        if topics:
            await kafka.topics("read rights", topics, "Read")
        await kafka.group(link.group)
        await kafka.own_topic("positions topic", POSITIONS_TOPIC, COMPACTED, "Read", "Write")


async def probe_side_topic(
    settings: SinkSettings, worker: WorkerSettings, role: str, topic: SideTopic, checks: Checklist
) -> None:
    producer, admin = await asyncio.to_thread(side_clients, role, settings, worker)
    with Cluster(producer, CLIENT_ID) as cluster, Cluster(admin, CLIENT_ID) as creator:
        kafka = KafkaProbe(cluster, checks, SIDE_TOPICS[role])
        if await kafka.reach():
            needed = ("Read", "Write") if role == "letters" else ("Write",)
            shape = Shape(topic.partitions, topic.replicas or 0, {})
            await kafka.own_topic("topic", topic.name, shape, *needed, admin=creator)


async def _registry(column: str, settings: RegistrySettings, checks: Checklist) -> None:
    fix = f"check {column}.converter.schema.registry.url and its credentials"
    with checks.trying(f"{column} schema registry", "ask it for a schema", fix):
        await settings.schemas.probe()
