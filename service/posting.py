"""Records that are posted to a stored `publish` connector. Any worker takes them."""

import codecs
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

from tailrace.agents.plan import Plan
from tailrace.agents.used_topics import track_topics
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError, Transient
from tailrace.service.connectors import Conflict, Connectors, existing
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

if TYPE_CHECKING:
    from tailrace.agents.publish.inlet import Inlet


class Unclear(TailraceError):
    """The records may have been published."""


class Posting:
    def __init__(self, cluster: Cluster, connectors: Connectors) -> None:
        self._cluster = cluster
        self._connectors = connectors
        self._inlets: dict[tuple[str, int], tuple[Plan, Inlet]] = {}

    async def post(
        self, name: str, body: bytes, media_type: str, charset: str | None
    ) -> tuple[Json, bool]:
        """The reply, and whether it tells of bad records that are not tolerated."""
        if not self._cluster.specs[name].exists:
            await self._connectors.refresh()
        spec = existing(self._cluster.specs[name])
        known = self._inlets.get((name, spec.revision))
        plan = known[0] if known else await self._connectors.plan(name)
        settings = plan.settings
        if not getattr(settings, "takes_requests", False):
            raise Conflict(f"Connector {name} takes no records: only publish with no file does")
        if spec.state != "RUNNING":
            raise Conflict(f"Connector {name} is {spec.state}: resume it first")
        from tailrace.agents.publish.inlet import Unfit
        from tailrace.formats.publish.bodies import MEDIA_TYPES, body_block
        from tailrace.wire.publishing import Undecided

        form = settings.input_format or MEDIA_TYPES.get(media_type, "")
        if form not in MEDIA_TYPES.values():
            raise InvalidConfig({"Content-Type": f"must be one of {', '.join(MEDIA_TYPES)}"})
        encoding = _encoding(charset) if charset else settings.encoding
        try:
            block = await compute(body_block, body, form, encoding, settings)
        except Fatal as error:
            raise InvalidConfig({"body": str(error)}) from None
        if block is None:
            return {"published": 0, "failed": 0, "failures": []}, False
        try:
            outcome = await self._inlet(spec, plan).publish(block)
        except TailraceError as error:
            cause = self._cluster.scrubber.scrub(plan.resolution.hide("", str(error)))
            if isinstance(error, Undecided):
                raise Unclear(f"The records may have been published: {cause}") from None
            if isinstance(error, Unfit):
                raise InvalidConfig({"body": cause}) from None
            kind = Transient if isinstance(error, Transient) else Conflict
            raise kind(f"Nothing was published: {cause}") from None
        failures = [each._asdict() for each in outcome.failures]
        reply = {"published": outcome.published, "failed": outcome.failed, "failures": failures}
        return reply, bool(failures) and settings.tolerance == "none"

    def _inlet(self, spec: Spec, plan: Plan) -> "Inlet":
        from tailrace.agents.publish.inlet import Inlet

        def start() -> Inlet:
            track_topics(self._cluster, spec, 0)
            return Inlet(plan.settings, plan.worker, spec.revision, partial(self._inlets.pop, key))

        if (key := (spec.name, spec.revision)) not in self._inlets:
            self._inlets[key] = plan, copy_context().run(start)
        return self._inlets[key][1]


def _encoding(charset: str) -> str:
    try:
        b" ".decode(charset, "ignore")  # Which refuses codecs that are not of text, such as zip.
        return codecs.lookup(charset).name
    except (LookupError, ValueError):
        raise InvalidConfig({"Content-Type": "names an unknown charset"}) from None
