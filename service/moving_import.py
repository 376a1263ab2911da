"""Storing a copy of a connector of Kafka Connect, and saying how it would differ here."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tailrace.agents.plan import Plan, plan_of
from tailrace.config.files import named
from tailrace.config.secrets import REFERENCE
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig
from tailrace.service.connectors import Connectors
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.moves import Move
from tailrace.tables.specs import Spec, digest_of
from tailrace.targets.kafka.settings import MirrorSettings

JAVA_OFFSETS = "tailrace.takeover.offsets"
CONVERTERS = ("key.converter", "value.converter", "header.converter")
BY_HAND = (
    "a cutover does not carry a file's position: check value.converter, and copy the offsets"
    " as docs/publish.md says"
)
OWN_BROKERS = {
    "sink": ("consumer.override.bootstrap.servers",),
    "source": ("target.cluster.bootstrap.servers", "producer.override.bootstrap.servers"),
}


class Twin(NamedTuple):
    """A connector as Kafka Connect has it."""

    url: str
    config: Mapping[str, str]
    kafka_cluster_id: str | None


def is_mirror(plan: Plan) -> bool:
    return plan.connector.has_job and isinstance(plan.settings, MirrorSettings)


def without_java_offsets(config: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in config.items() if key != JAVA_OFFSETS}


async def import_connector(
    cluster: Cluster,
    connectors: Connectors,
    name: str,
    twin: Twin,
    their_worker: Mapping[str, str] | None,
    *,
    dry_run: bool,
) -> Json:
    """`their_worker` has the converters of Connect's worker, if its file is at hand."""
    reply: Json = {"name": name}

    async def edit(spec: Spec) -> Mapping[str, Any]:
        move = spec.move or Move()
        earlier = {key: spec.config[key] for key in move.inherited if key in spec.config}
        inherited = _inherited(twin.config, earlier if their_worker is None else their_worker)
        # As in Connect, sub-keys count only beside the converter's own key.
        own = {k: v for k, v in twin.config.items() if _converter_of(k) not in inherited}
        config = named(name, own | inherited)
        seen = {"url": twin.url, "their_digest": digest_of(twin.config)}
        if reason := _why_kept(spec, twin):
            ours = without_java_offsets(spec.config)
            keys = sorted(k for k in ours.keys() | config.keys() if ours.get(k) != config.get(k))
            unlike = [f"its config is not Connect's in {', '.join(keys)}"] if keys else []
            needs = obstacles(cluster, await connectors.plan(name), spec.config, twin)
            reply.update(result="kept", needs=needs, differences=[reason, *unlike])
            is_same_twin = move.url == twin.url and not dry_run
            return {"move": move.model_copy(update=seen)} if is_same_twin else {}
        checked = await connectors.dry_run(name, config)
        draft = Spec(name=name, config=config)
        plan = await plugins.on_plugin_thread(plan_of, draft, cluster.settings)
        reply.update(
            result={"create": "created", "update": "updated"}.get(checked["action"], "unchanged"),
            needs=obstacles(cluster, plan, config, twin),
            differences=[*_differences(plan, config), *checked["warnings"]],
        )
        imported: Json = {"our_digest": digest_of(config), "inherited": sorted(inherited)}
        move = Move.model_validate({**(move.model_extra or {}), **seen, **imported})
        return {} if dry_run else {"config": config, "state": "STOPPED", "move": move}

    try:
        await connectors.amend(name, edit)
    except InvalidConfig as error:
        needs = [f"{key}: {problem}" for key, problem in error.problems.items()]
        reply.update(result="unsupported", needs=needs, differences=[])
    return reply


def _why_kept(spec: Spec, twin: Twin) -> str | None:
    move = spec.move
    if not spec.exists:
        return None
    if move and move.phase != "connect":
        return "it has been cut over" if move.phase == "tailrace" else "a cutover is under way"
    if not (move and move.our_digest):
        return "a connector of this name exists, and was not imported"
    if spec.state != "STOPPED":
        return f"it is {spec.state} here"
    if digest_of(spec.config) != move.our_digest:
        return "it was edited here"
    if move.url != twin.url and move.their_digest != digest_of(twin.config):
        return f"it was imported from {move.url}"
    return None


def _converter_of(key: str) -> str:
    return ".".join(key.split(".")[:2])


def _is_bytes(converter: str) -> bool:
    return plugins.class_name("converter", converter.strip()).endswith(".ByteArrayConverter")


def _inherited(config: Mapping[str, str], worker: Mapping[str, str]) -> dict[str, str]:
    """A mirror has no use for the converters under which MirrorMaker copies as it does."""
    mirrors = "mirror" in config.get("connector.class", "").lower()
    taken = [
        key
        for key in CONVERTERS
        if worker.get(key, "").strip() and not config.get(key, "").strip()
        if not (mirrors and (key == "header.converter" or _is_bytes(worker[key])))
    ]
    return {key: value for key, value in worker.items() if _converter_of(key) in taken}


def _unset_converters(plan: Plan, config: Mapping[str, str]) -> list[str]:
    """The columns that a sink converts, and whose converter Connect takes from its worker."""
    if plan.pipeline is None or plan.settings.takes_raw_bytes:
        return []
    return [c for c in plan.pipeline.converters if not config.get(f"{c}.converter", "").strip()]


def obstacles(cluster: Cluster, plan: Plan, config: Mapping[str, str], twin: Twin) -> list[str]:
    """What would make it write other data than Connect does, and so stops a cutover."""
    found = [
        f"{column}.converter: Connect takes it from its worker, and does not show it."
        " Import with --worker-config, or set it"
        for column in _unset_converters(plan, config)
        if column != "header" and not plan.worker.converter_keys(column)
    ]
    if is_mirror(plan) and not plan.settings.transforms:
        found += [
            f"{key}: MirrorMaker writes what this converter makes of a record, and Tailrace the"
            " record itself. Remove the key to accept that"
            for key in CONVERTERS[:2]
            if config.get(key, "").strip() and not _is_bytes(config[key])
        ]
    if plan.connector.feed:
        found.append(BY_HAND)
    keys = OWN_BROKERS[plan.connector.kind]
    is_elsewhere = twin.kafka_cluster_id not in (None, cluster.topics.cluster_id)
    if is_elsewhere and not any(config.get(key, "").strip() for key in keys):
        found.append(f"{keys[0]}: Connect's worker is on another Kafka than this one. Set it")
    return found


def _differences(plan: Plan, config: Mapping[str, str]) -> Iterator[str]:
    for column in _unset_converters(plan, config):
        key = f"{column}.converter"
        if column == "header" or plan.worker.converter_keys(column):
            yield f"{key} is {plan.config[key]} here; Connect does not show its worker's"
    if is_mirror(plan):
        yield "only committed records are copied, and they are written in transactions"
        if not all(map(config.get, CONVERTERS[:2])):
            yield "records are copied as they are, as if Connect's worker had ByteArrayConverter"
    provided = {
        key: match[1]
        for key, value in config.items()
        for match in REFERENCE.finditer(value)
        if match[1] in plan.worker.providers
    }
    for key, alias in provided.items():
        yield f"{key} comes from this worker's provider {alias}, which may differ from Connect's"
