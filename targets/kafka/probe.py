"""Trying a Kafka client's connection and rights, with requests that change nothing."""

from collections.abc import Collection, Iterable

from tailrace.core.checklist import Check, Checklist
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal
from tailrace.wire import apis, log
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Code
from tailrace.wire.rights import grant, require_membership
from tailrace.wire.topics import Shape, create_topics, missing_rights

CLIENT_ID = "tailrace-checks"
COMPACTED = Shape(1, 0, log.COMPACTED)
MAX_NAMED = 5
_BEFORE_COMMAND = ": run "


def some(texts: Iterable[str], separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(texts))
    more = len(distinct) - MAX_NAMED
    return separator.join(distinct[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def fail_for(check: Check, failures: Iterable[Exception | str], fix: str = "") -> None:
    """The commands that the failures end with become the fix."""
    parts = [str(failure).partition(_BEFORE_COMMAND) for failure in failures]
    if parts:
        commands = some((command for *_, command in parts if command), "\n")
        check.end("failed", some((cause for cause, *_ in parts), "; "), commands or fix)


class KafkaProbe:
    """`label` starts the names of its checks."""

    def __init__(self, cluster: Cluster, checks: Checklist, label: str = "") -> None:
        self.cluster = cluster
        self._checks = checks
        self._label = label and f"{label} "

    async def reach(self) -> bool:
        """Whether there is any use in trying more."""
        cluster, refusal = self.cluster, None
        fix = "check bootstrap.servers, security.protocol and the brokers' advertised.listeners"
        name, tried = f"{self._label}brokers", f"connect to {cluster.address}, then to each broker"
        with self._checks.trying(name, tried, fix):
            try:
                await cluster.refresh([])
            except Fatal as error:
                refusal = error
            await together(*map(cluster.connect, cluster.brokers.values()))
        if not (cluster.brokers or refusal):
            self._checks.skip(f"{self._label}login and rights", "no broker was reached")
            return False
        fix = "check the client's security.protocol, and its sasl.* and ssl.* keys"
        with self._checks.trying(f"{self._label}login", f"log in as {cluster.user}", fix):
            if refusal:
                raise refusal
        if refusal:
            self._checks.skip(f"{self._label}rights", "the login failed")
        return not refusal

    async def topics(self, name: str, topics: Collection[str], *needed: str) -> None:
        tried = f"ask for the right to {' and '.join(needed)} {some(topics)}"
        with self._checks.trying(self._label + name, tried) as check:
            fail_for(check, await self._lacking(topics, needed))

    async def own_topic(
        self, name: str, topic: str, shape: Shape, *needed: str, admin: Cluster | None = None
    ) -> None:
        """One that a task creates if it is missing. With 0 replicas, it gets up to three."""
        tried = f"ask whether {topic} exists or may be created, and for {' and '.join(needed)}"
        with self._checks.trying(self._label + name, tried) as check:
            failures: list[Exception | str] = [*await self._lacking([topic], needed)]
            if not (failures or await self.cluster.refresh([topic])):
                shape = shape._replace(replicas=shape.replicas or min(3, len(self.cluster.brokers)))
                creator = admin or self.cluster
                failures += (await create_topics(creator, {topic: shape}, dry_run=True)).values()
            fail_for(check, failures, "create the topic, or lower its replication factor")

    async def group(self, group: str) -> None:
        fix = grant(self.cluster, "Read", "group", group)
        with self._checks.trying(f"{self._label}group", f"ask for the right to join {group}", fix):
            await require_membership(self.cluster, group)

    async def transactions(self, prefix: str, required: bool) -> None:
        """A request from no producer is judged by the ACLs, and fences no task that is running."""
        transactional_id = f"{prefix}0"
        tried = f"ask for the right to the transactional id {transactional_id}"
        name = f"{self._label}transactions"
        with self._checks.trying(name, tried, optional=not required) as check:
            broker = await self.cluster.any_broker()
            nobody = {"producer": -1, "epoch": -1, "group": CLIENT_ID}
            request = {"transactional_id": transactional_id, **nobody}
            if not broker.version(apis.TXN_OFFSET_COMMIT):
                cause, fix = "the cluster is older than Kafka 2.5", "upgrade it"
            elif (
                await broker.call(apis.ADD_OFFSETS_TO_TXN, request)
            ).error == Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
                cause = f"no right to Write transactional id {transactional_id}"
                fix = grant(self.cluster, "Write", "transactional-id", prefix)
                fix += " --resource-pattern-type prefixed"
            else:
                return
            if not required:
                cause += ", so records would be copied at least once"
            check.end("failed" if required else "warning", cause, fix)

    async def _lacking(self, topics: Collection[str], needed: Iterable[str]) -> list[str]:
        """Read and Write each bring Describe, so that is never asked for by itself."""
        return [
            f"no right to {right} topic {topic}: run {grant(self.cluster, right, 'topic', topic)}"
            for right in needed
            for topic in await missing_rights(self.cluster, topics, right)
        ]
