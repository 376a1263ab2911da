"""A worker's steps of a cutover. Each can be repeated, and is stored before Connect is told."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from tailrace.core.checklist import DEFAULT_SECONDS
from tailrace.core.errors import InvalidConfig
from tailrace.service.connectors import Conflict, Connectors
from tailrace.service.handback import Handback
from tailrace.service.moving_drain import Group, is_iceberg
from tailrace.service.moving_import import (
    JAVA_OFFSETS,
    Twin,
    is_mirror,
    obstacles,
    without_java_offsets,
)
from tailrace.service.probes import try_out
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.moves import Move, Phase
from tailrace.tables.specs import Spec, digest_of
from tailrace.targets.kafka.stored_by_java import read_api_reply


def _moved(spec: Spec, **changes: Any) -> dict[str, Any]:
    return {"move": (spec.move or Move()).model_copy(update=changes)}


def _in_phase(spec: Spec, phase: Phase) -> Move:
    if not (spec.move and spec.move.phase == phase and spec.state == "STOPPED"):
        raise Conflict(f"Connector {spec.name} was resumed, or another cutover has taken it on")
    return spec.move


def _heading(spec: Spec, url: str, phase: Phase, runs_there: bool) -> dict[str, Any]:
    is_overtaken = runs_there or bool(spec.move and spec.move.is_overtaken)
    return _moved(spec, url=url, phase=phase, is_overtaken=is_overtaken)


def _differ(earlier: str | None, present: str | None) -> bool:
    try:
        return bool(earlier and present and read_api_reply(earlier) != read_api_reply(present))
    except ValueError as error:
        raise InvalidConfig({"offsets": f"are not MirrorMaker's: {error}"}) from None


class Steps:
    def __init__(self, cluster: Cluster, connectors: Connectors, name: str) -> None:
        self._cluster = cluster
        self._connectors = connectors
        self._name = name

    async def _spec(self) -> Spec:
        await self._cluster.catch_up(self._cluster.specs)
        self._connectors.info(self._name)
        return self._cluster.specs[self._name]

    async def _amend(self, fields_of: Callable[[Spec], Mapping[str, Any]]) -> None:
        async def edit(spec: Spec) -> Mapping[str, Any]:
            self._connectors.info(self._name)
            return fields_of(spec)

        await self._connectors.amend(self._name, edit)

    async def standing(self) -> Json:
        spec = await self._spec()
        move = spec.move or Move()
        is_edited = move.our_digest not in ("", digest_of(without_java_offsets(spec.config)))
        return {
            "name": spec.name,
            "url": move.url or None,
            "phase": move.phase,
            "state": spec.state,
            "edited": is_edited,
            "overtaken": move.is_overtaken,
        }

    async def check(self, twin: Twin, *, validates: bool) -> Json:
        """What can be known before Connect is told to stop."""
        spec, plan = await self._spec(), await self._connectors.plan(self._name)
        problems = obstacles(self._cluster, plan, spec.config, twin)
        if spec.move and spec.move.their_digest not in ("", digest_of(twin.config)):
            problems.append("its config in Connect has changed since the import: import it again")
        if validates and not problems:
            tried = await try_out(spec.config, plan.worker, spec, DEFAULT_SECONDS)
            problems += [
                f"it failed to {each['tried']} ({each['cause']}): see `tailrace validate`"
                for each in tried["checks"]
                if each["result"] == "failed"
            ]
        if problems:
            return {"problems": problems}
        with ExitStack() as stack:
            offsets = await Group(plan, stack).sink_offsets()
        return {
            "problems": [],
            "offsets": offsets,
            "needs_clean_stop": plan.connector.kind == "sink" and not is_iceberg(plan),
            "finds_positions": bool(getattr(plan.settings, "offsets_topic", None)),
        }

    async def arrive(self, url: str, *, runs_there: bool) -> None:
        def fields(spec: Spec) -> Mapping[str, Any]:
            if spec.state != "STOPPED":
                return _moved(spec, url=url, phase="tailrace", is_overtaken=False)
            return _heading(spec, url, "arriving", runs_there)

        await self._amend(fields)

    async def start(self, java_offsets: str | None) -> None:
        """Only once Connect has drained. Its API alone can say where it keeps positions."""
        plan = await self._connectors.plan(self._name)
        spec = await self._spec()
        has_run_there = _in_phase(spec, "arriving").is_overtaken or _differ(
            spec.config.get(JAVA_OFFSETS), java_offsets
        )
        if has_run_there and is_mirror(plan):
            with ExitStack() as stack:
                await Handback(plan.settings, plan.worker, stack).release(is_overtaken=True)

        def fields(spec: Spec) -> Mapping[str, Any]:
            _in_phase(spec, "arriving")
            given = {JAVA_OFFSETS: java_offsets} if java_offsets and is_mirror(plan) else {}
            changes = {"state": "RUNNING", "config": spec.config | given}
            return changes | _moved(spec, phase="tailrace", is_overtaken=False)

        await self._amend(fields)

    async def leave(self, url: str, *, runs_there: bool) -> None:
        await self._amend(lambda spec: _heading(spec, url, "leaving", runs_there))
        await self._connectors.set_state(self._name, "STOPPED")

    async def release(self) -> list[str]:
        """Only once Connect has a mirror's positions, as they are gone afterwards. Warnings."""
        plan = await self._connectors.plan(self._name)
        is_overtaken = _in_phase(await self._spec(), "leaving").is_overtaken
        with ExitStack() as stack:
            if not is_mirror(plan):
                if not is_overtaken:
                    await Group(plan, stack).share_with_fork()
                return []
            handback = Handback(plan.settings, plan.worker, stack)
            warnings = await handback.release(is_overtaken=is_overtaken)
        await self._amend(lambda spec: {"config": without_java_offsets(spec.config)})
        return warnings

    async def left(self) -> None:
        def fields(spec: Spec) -> Mapping[str, Any]:
            _in_phase(spec, "leaving")
            return _moved(spec, phase="connect", is_overtaken=False)

        await self._amend(fields)
