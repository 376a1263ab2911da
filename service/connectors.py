"""The verbs on connectors. Replies have Kafka Connect's shapes, and hold no secrets."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tailrace.agents.commands import Refusal, submit
from tailrace.agents.plan import Plan, plan_of
from tailrace.agents.vault import claim_uses
from tailrace.config.files import Definition, TargetState, named, without_nulls
from tailrace.config.secrets import masked, unmasked
from tailrace.core.compute import compute, compute_unless_brief
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.subjects import working_for
from tailrace.service.holds import described, holding_reports, holds_in
from tailrace.service.revisions import differences, next_history
from tailrace.service.runs import failed_tasks, in_state, restart_all, restart_some, stop_only
from tailrace.service.status import Json, connector_status, task_status
from tailrace.service.validation import check
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec, digest_of

#: Gives the fields of a spec to change. It is asked again if another change comes first.
Edit = Callable[[Spec], Awaitable[Mapping[str, Any]]]
#: See `Spec.origin`. None keeps the notes if the config stays the same, and else drops them.
Origin = Mapping[str, str] | None
#: Gives a stored spec's next config and notes. It too may be asked again.
Revise = Callable[[Spec], tuple[Mapping[str, str], Origin]]

CHANGE_SECONDS = 60.0
REFRESH_SECONDS = 0.5

log = logging.getLogger(__name__)


class NotFound(TailraceError):
    pass


class Conflict(TailraceError):
    pass


class Forbidden(TailraceError):
    pass


class TimedOut(TailraceError):
    pass


def existing(spec: Spec) -> Spec:
    if not spec.exists:
        raise NotFound(f"Connector {spec.name} not found")
    return spec


def _readable(spec: Spec) -> Spec:
    if spec.unreadable:
        raise Conflict(f"Connector {spec.name} cannot be changed: {spec.unreadable}")
    return spec


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise Conflict(f"Connector {name} cannot be changed: {error}") from None
    except TimeoutError:
        raise TimedOut(
            f"Request timed out after {CHANGE_SECONDS:.0f} seconds; it may still take effect"
        ) from None


def _task_indexes(spec: Spec) -> range:
    return range(0 if spec.state == "STOPPED" else spec.tasks)


def _with_task(spec: Spec, index: int) -> Spec:
    if index not in _task_indexes(existing(spec)):
        raise NotFound(f"Task {spec.name}-{index} not found")
    return spec


def _origin_fields(origin: Origin, config: Mapping[str, str]) -> dict[str, Any]:
    return {"origin": dict(origin or {}), "origin_digest": digest_of(config) if origin else ""}


def _info(spec: Spec) -> Json:
    return {
        "name": spec.name,
        "config": masked(spec.config, spec.secret_keys),
        "tasks": [{"connector": spec.name, "task": index} for index in _task_indexes(spec)],
        "type": spec.kind,
    }


class Connectors:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def refresh(self) -> None:
        """See what other workers have just stored. If Kafka is away, reads use what is known."""
        with suppress(TimeoutError, Transient):
            await asyncio.wait_for(self._cluster.catch_up(self._cluster.specs), REFRESH_SECONDS)

    def names(self) -> list[str]:
        return [spec.name for spec in self._cluster.specs.existing()]

    async def spec(self, name: str) -> Spec:
        """As it is stored now, secrets included. An unknown name reads as deleted."""
        await self._cluster.catch_up(self._cluster.specs)
        return self._cluster.specs[name]

    def info(self, name: str) -> Json:
        return _info(existing(self._cluster.specs[name]))

    def origin(self, name: str) -> dict[str, str]:
        return dict(existing(self._cluster.specs[name]).origin)

    def status(self, name: str) -> Json:
        return connector_status(self._cluster, existing(self._cluster.specs[name]))

    def tasks(self, name: str) -> list[Json]:
        info = self.info(name)
        return [{"id": task, "config": info["config"]} for task in info["tasks"]]

    def task_status(self, name: str, index: int) -> Json:
        return task_status(self._cluster, _with_task(self._cluster.specs[name], index), index)

    async def create(self, new: Definition, origin: Origin = None) -> Json:
        def revise(spec: Spec) -> tuple[Mapping[str, str], Origin]:
            if spec.exists:
                raise Conflict(f"Connector {new.name} already exists")
            return new.config, origin

        return (await self._configure(new.name, revise, new.initial_state))[0]

    async def put(
        self, name: str, config: Mapping[str, str], origin: Origin = None
    ) -> tuple[Json, bool]:
        """The connector's info, and whether it is new."""
        return await self._configure(name, lambda _: (config, origin))

    async def update(self, name: str, revise: Revise) -> Json:
        """Change a connector that exists, atomically. `revise` sees its secrets unmasked."""
        return (await self._configure(name, lambda spec: revise(existing(spec))))[0]

    async def amend(self, name: str, edit: Edit, *, is_caught_up: bool = False) -> None:
        """Change any fields at once. A `config` among them is checked, as by `put`.

        `is_caught_up` says that this worker has read the specs to their end during this request.
        """

        async def checked(spec: Spec) -> Mapping[str, Any]:
            fields = dict(await edit(spec))
            if "config" in fields:
                return (await self._config_fields(spec, fields.pop("config")))[0] | fields
            return fields

        await self._change(name, checked, is_caught_up=is_caught_up)

    async def patch(self, name: str, changes: Mapping[str, str | None]) -> Json:
        def revise(spec: Spec) -> tuple[Mapping[str, str], Origin]:
            return without_nulls({**_info(spec)["config"], **changes}), None

        return await self.update(name, revise)

    async def dry_run(self, name: str, config: Mapping[str, str]) -> Json:
        """Check a config as `put` would, and say what it would change. Secrets are masked."""
        return await self.try_config(_readable(await self.spec(name)), config)

    async def try_config(self, before: Spec, config: Mapping[str, str]) -> Json:
        fields, advice = await self._config_fields(before, config)
        after = before.model_copy(update=fields)
        secret = {*before.secret_keys, *after.secret_keys}
        changes = differences(before.config, after.config, secret)
        action = "create" if not before.exists else "update" if changes else "none"
        return {"name": before.name, "action": action, "changes": changes} | advice

    async def apply_file(self, file: Definition, *, always: bool) -> None:
        """Apply a file that is new or has changed. An unchanged one leaves API changes alone."""
        digest = digest_of(file.config)

        async def edit(spec: Spec) -> Mapping[str, Any]:
            if spec.file_digest == digest and not always:
                return {}
            fields, _ = await self._config_fields(spec, file.config)
            if always or not spec.exists:
                fields |= {"state": file.initial_state} | restart_all()
            return fields | {"file_digest": digest}

        await self._change(file.name, edit)

    async def delete(self, name: str, require: Callable[[Spec], object] = existing) -> None:
        """`require` raises if the spec is not one to delete."""

        async def edit(spec: Spec) -> Mapping[str, Any]:
            require(spec)
            orders = {"replay": "", "resolved": [], "stopped_tasks": [], **_origin_fields(None, {})}
            orders |= {"topics_era": spec.topics_era + 1}
            orders |= {"move": None, "transfer": None}
            return {"state": "DELETED", "config": {}, "tasks": 0, "unreadable": "", **orders}

        await self._change(name, edit, even_if_unreadable=True)

    async def forget_topics(self, name: str) -> None:
        async def edit(spec: Spec) -> Mapping[str, Any]:
            return {"topics_era": existing(spec).topics_era + 1}

        await self._change(name, edit)

    async def set_state(self, name: str, state: TargetState) -> None:
        async def edit(spec: Spec) -> Mapping[str, Any]:
            return in_state(existing(spec), state)

        await self._change(name, edit)

    async def restart(self, name: str, *, include_tasks: bool, only_failed: bool) -> Json:
        """There is no connector apart from its tasks, so alone it restarts only if it failed."""

        async def edit(spec: Spec) -> Mapping[str, Any]:
            status = connector_status(self._cluster, existing(spec))
            if include_tasks and not only_failed:
                return restart_all()
            if include_tasks or status["connector"]["state"] == "FAILED":
                return restart_some(spec, failed_tasks(status))
            return {}

        before, after = await self._change(name, edit)
        status = connector_status(self._cluster, after)
        for task in status["tasks"]:
            index = task["id"]
            if before.run_of(index) != after.run_of(index) and index not in after.stopped_tasks:
                task["state"] = "RESTARTING"
        return status

    async def restart_task(self, name: str, index: int) -> None:
        async def edit(spec: Spec) -> Mapping[str, Any]:
            if index in _with_task(spec, index).stopped_tasks:
                raise Conflict(f"Task {name}-{index} is stopped: start it")
            return restart_some(spec, [index])

        await self._change(name, edit)

    async def start(self, name: str) -> None:
        """Resume a connector, and those of its tasks that were stopped one by one."""

        async def edit(spec: Spec) -> Mapping[str, Any]:
            return {"state": "RUNNING"} | stop_only(existing(spec), ())

        await self._change(name, edit)

    async def set_task_stopped(self, name: str, index: int, *, stopped: bool) -> None:
        async def edit(spec: Spec) -> Mapping[str, Any]:
            if spec.state == "STOPPED":
                raise Conflict(f"Connector {name} is stopped, and so has no tasks: start it")
            others = set(_with_task(spec, index).stopped_tasks) - {index}
            return stop_only(spec, others | {index} if stopped else others)

        await self._change(name, edit)

    async def holds(self, name: str) -> Json:
        reports = holding_reports(self._cluster, existing(self._cluster.specs[name]))
        holds = await compute(holds_in, reports)
        unlisted = max(0, sum(report.held for report in reports) - len(holds))
        return {"name": name, "holds": described(holds), "unlisted": unlisted}

    async def plan(self, name: str) -> Plan:
        spec = existing(self._cluster.specs[name])
        return await on_plugin_thread(plan_of, spec, self._cluster.settings)

    async def _configure(
        self,
        name: str,
        revise: Revise,
        initial_state: TargetState = "RUNNING",
    ) -> tuple[Json, bool]:
        advice: dict[str, list[str]] = {}

        async def edit(spec: Spec) -> Mapping[str, Any]:
            fields, found = await self._config_fields(spec, *revise(spec))
            advice.update(found)
            return fields if spec.exists else fields | {"state": initial_state}

        before, after = await self._change(name, edit)
        return _info(after) | {k: v for k, v in advice.items() if v}, not before.exists

    async def _config_fields(
        self, spec: Spec, config: Mapping[str, str], origin: Origin = None
    ) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """The fields that give a spec this config, warnings on keys without effect, and notes."""
        config = unmasked(named(spec.name, config), spec.config, spec.secret_keys)
        checked = await check(config, self._cluster.settings)
        warnings = [f"{key} has no effect: {why}" for key, why in checked.notes.items()]
        for warning in warnings:
            log.warning("Connector %s: %s", spec.name, warning)
        for remark in checked.remarks:
            log.info("Connector %s: %s", spec.name, remark)
        advice = {"warnings": warnings, "notes": checked.remarks}
        if config == spec.config:
            return {} if origin is None else _origin_fields(origin, config), advice
        facts = {"kind": checked.kind, "tasks": checked.tasks, "secret_keys": checked.secret_keys}
        facts |= _origin_fields(origin, config)
        stopped = [index for index in spec.stopped_tasks if index < checked.tasks]
        return {"config": config, "stopped_tasks": stopped} | facts | restart_all(), advice

    async def _change(
        self, name: str, edit: Edit, *, even_if_unreadable: bool = False, is_caught_up: bool = False
    ) -> tuple[Spec, Spec]:
        """The spec before and after a change that is durable, and visible on this worker."""
        cluster = self._cluster
        with working_for(name), _refusing(name):
            async with asyncio.timeout(CHANGE_SECONDS):
                if not is_caught_up:
                    await cluster.catch_up(cluster.specs)
                while True:
                    before = cluster.specs[name]
                    if not even_if_unreadable:
                        _readable(before)
                    wanted = before.model_copy(update=await edit(before))
                    if wanted == before:
                        return before, before
                    if after := await self._store(before, wanted):
                        return before, after

    async def _store(self, before: Spec, wanted: Spec) -> Spec | None:
        """None if another change came first. A rebuild brings a history of its own."""
        if wanted.config != before.config and wanted.history is before.history:
            size = len(before.encode()) + len(wanted.encode())
            history = await compute_unless_brief(size, next_history, before, wanted)
            wanted = wanted.model_copy(update={"history": history})
        await claim_uses(self._cluster, before, wanted)
        after = await submit(self._cluster, wanted)
        if after and (before.exists or after.exists):
            log.info("Connector %s: revision %d, %s", after.name, after.revision, after.state)
        return after
