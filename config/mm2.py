"""Translating the file of MirrorMaker 2's dedicated mode into connectors and a worker's keys.

It layers keys as Java's `MirrorMakerConfig` does, and remembers under which name each was written.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from itertools import permutations
from typing import NamedTuple

from tailrace.core.errors import InvalidConfig

MAX_CLUSTERS = 32
MIRROR, CHECKPOINTS, HEARTBEATS = (
    f"Mirror{kind}Connector" for kind in ("Source", "Checkpoint", "Heartbeat")
)
FLOW_NAME = re.compile(rf"([\w.-]+)->([\w.-]+)\.(?:{MIRROR}|{CHECKPOINTS}|{HEARTBEATS})")

_ALIASES = ("source.cluster.alias", "target.cluster.alias")
_EMITS = "emit.heartbeats.enabled"
_OFFSETS_TOPIC = "offset.storage.topic"
_CLIENTS = {"consumer": ("source",), "producer": ("target",), "admin": ("source", "target")}
#: The keys that every client of a cluster takes from it, or else from the top of the file.
_ACCESS = ("bootstrap.servers", "security.protocol", "ssl.", "sasl.")
_ACCESS_WORDS = [name.partition(".")[0] for name in _ACCESS]
_WORKERS = (
    *(f"{store}.storage." for store in ("offset", "config", "status")),
    *("config.providers", "plugin.", "listeners", "rest.", "task.", "worker.", "offset.flush."),
    *("session.timeout.ms", "heartbeat.interval.ms", "rebalance.timeout.ms", "connect.protocol"),
    *("scheduled.rebalance.", "exactly.once.source.support", "topic.tracking."),
    *(f"tailrace.{name}" for name in ("group", "memory", "api.", "store.paths", "prefix")),
)
_NOT_FOR_ALL_FLOWS = (
    *(f"{name}." for name in (*_CLIENTS, "source", "target")),
    *("topic.creation.", "offsets.storage.topic"),
)
_FOR_HEARTBEATS = ("target.", "producer.", "admin.", "emit.heartbeats.", "heartbeats.topic.")
_BLANK_NAME_PART = (
    "is blank. To keep the names of topics, remove the blank aliases and separator, and set"
    " replication.policy.class=IdentityReplicationPolicy; see docs/mm2-properties.md"
)
_NEVER_USED = {
    "name": "connectors are named after their flows",
    "connector.class": "each flow has all three connectors",
    "group.id": "the workers' cluster is named after the aliases, or by TAILRACE_GROUP",
    "dedicated.mode.enable.internal.rest": "workers never call each other",
}


class Written(NamedTuple):
    value: str
    #: The key in the file, or "" for what the translation adds.
    key: str = ""


Keys = dict[str, Written]


class Pair(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}->{self.target}"


class Mm2Config:
    """Making it may raise `InvalidConfig`. References to config providers are left as they are."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self.keys = {name: Written(value.strip(), name) for name, value in properties.items()}
        self.clusters = _aliases(properties)
        self._pairs = [Pair(*pair) for pair in permutations(self.clusters, 2)]
        self._bare = {
            name: written
            for name, written in self.keys.items()
            if name in _ALIASES or not ("->" in name or self._scope(name))
        }
        self._by_cluster = {
            alias: _starting(self._bare, _ACCESS) | _under(self.keys, f"{alias}.")
            for alias in self.clusters
        }
        #: The pairs whose topics are copied, and the keys that decide so.
        self.flows: list[Pair] = []
        self.switches = {"clusters"}
        #: Each connector's config, by its name.
        self.connectors: dict[str, Keys] = {}
        for pair in self._pairs:
            self._add(pair)

    def into(self, targets: Collection[str]) -> dict[str, Keys]:
        """The connectors that write to these clusters."""
        names = (f"{pair}." for pair in self._pairs if pair.target in targets)
        starts = tuple(f"{name}Mirror" for name in names)
        return {name: keys for name, keys in self.connectors.items() if name.startswith(starts)}

    def home(self, targets: Collection[str]) -> str:
        """Where a worker for these targets keeps its state: as far from the sources as can be."""
        flows = [pair for pair in self.flows if pair.target in targets]

        def fitness(alias: str) -> tuple[bool, bool, int]:
            is_target = any(pair.target == alias for pair in flows)
            is_source = any(pair.source == alias for pair in flows)
            return is_target, not is_source, self.clusters.index(alias)

        return max((alias for alias in targets if self.into([alias])), key=fitness)

    def worker(self, home: str | None) -> Keys:
        """With no home, the worker has a Kafka of its own and takes no cluster's keys."""
        cluster = _starting(self._by_cluster[home], (*_ACCESS, *_WORKERS)) if home else {}
        keys = cluster | _starting(self._bare, _WORKERS)
        # Each mirror is told its own: flows into other clusters must not find this one's positions.
        keys.pop(_OFFSETS_TOPIC, None)
        return keys

    def why_unused(self, name: str) -> str:
        """For a key that reaches no connector and no worker."""
        scope = self._scope(name)
        rest = name.removeprefix(scope)
        if reason := _NEVER_USED.get(rest):
            return reason
        if "->" in name and not scope:
            return "it does not name two different aliases from clusters"
        if rest.startswith(_WORKERS):
            return "it is a worker's key, and this worker does not take it from there"
        if not scope and name.startswith(_NOT_FOR_ALL_FLOWS):
            return "as in MirrorMaker 2, it counts only after a cluster's alias or a flow"
        if scope and "->" not in scope and not rest.startswith((*_ACCESS, *_CLIENTS)):
            return "after an alias, only the keys of clients and workers count"
        return "no enabled flow uses it, or a more specific key overrides it"

    def _scope(self, name: str) -> str:
        scopes = map("{}.".format, self._pairs if "->" in name else self.clusters)
        return max((scope for scope in scopes if name.startswith(scope)), key=len, default="")

    def _add(self, pair: Pair) -> None:
        own = _under(self.keys, f"{pair}.")
        emits = self._is_on(own.get(_EMITS) or self._bare.get(_EMITS), default=True)
        # A bare `enabled` reaches only the pairs that heartbeats have brought into being.
        switch = own.get("enabled") or (self._bare.get("enabled") if emits else None)
        is_enabled = self._is_on(switch, default=False)
        if not (is_enabled or emits):
            return
        keys = self._layered(pair, own)
        if is_enabled:
            self.flows.append(pair)
            self._define(pair, MIRROR, self._mirror_defaults(pair) | keys)
            self._define(pair, CHECKPOINTS, keys | {"tasks.max": Written("1")})
        if emits:
            self._define(pair, HEARTBEATS, _starting(keys, (*_FOR_HEARTBEATS, *_ALIASES)))

    def _define(self, pair: Pair, kind: str, keys: Keys) -> None:
        sides = ("target",) if kind == HEARTBEATS else ("source", "target")
        for side in sides:
            if not keys.get(f"{side}.cluster.bootstrap.servers", Written("")).value:
                raise InvalidConfig({f"{getattr(pair, side)}.bootstrap.servers": "is required"})
        for name in ("source.cluster.alias", "replication.policy.separator"):
            if name in keys and not keys[name].value.strip("\"'"):
                raise InvalidConfig({keys[name].key: _BLANK_NAME_PART})
        name = f"{pair}.{kind}"
        identity = {"name": name, "connector.class": f"org.apache.kafka.connect.mirror.{kind}"}
        self.connectors[name] = keys | {key: Written(value) for key, value in identity.items()}

    def _layered(self, pair: Pair, own: Keys) -> Keys:
        keys = {name: Written(alias) for name, alias in zip(_ALIASES, pair, strict=True)}
        for name, written in self._bare.items():
            is_elsewhere = name.startswith((*_ACCESS, *_WORKERS, *_NOT_FOR_ALL_FLOWS))
            if name in _ALIASES or not (is_elsewhere or name in ("clusters", *_NEVER_USED)):
                keys[name] = written
        for side, alias in pair._asdict().items():
            keys |= _clients(side, self._by_cluster[alias])
        for name, written in own.items():
            if not (name.startswith(_WORKERS) or name in _NEVER_USED):
                keys |= dict.fromkeys(_places(name, keys), written)
        return keys

    def _mirror_defaults(self, pair: Pair) -> Keys:
        target = self._by_cluster[pair.target]
        topic = (target | self._bare).get(_OFFSETS_TOPIC, Written(""))
        keys = {
            "offsets.storage.topic": (
                topic if topic.value else Written(f"mm2-offsets.{pair.source}.internal")
            ),
            "tailrace.takeover.connector": Written(MIRROR),
        }
        support = target.get("exactly.once.source.support")
        if support and support.value.lower() == "enabled":
            keys["exactly.once.support"] = support._replace(value="required")
        return keys

    def _is_on(self, switch: Written | None, *, default: bool) -> bool:
        """A reference counts as on: the connector gets it, and may then do nothing."""
        if switch is None:
            return default
        self.switches.add(switch.key)
        if switch.value.lower() not in ("true", "false") and "${" not in switch.value:
            raise InvalidConfig({switch.key: "should be true or false"})
        return switch.value.lower() != "false"


def _aliases(properties: Mapping[str, str]) -> list[str]:
    listed = map(str.strip, properties.get("clusters", "").split(","))
    aliases = list(dict.fromkeys(filter(None, listed)))
    if not 2 <= len(aliases) <= MAX_CLUSTERS:
        raise InvalidConfig({"clusters": f"should list 2 to {MAX_CLUSTERS} aliases, with commas"})
    for alias in aliases:
        if not re.fullmatch(r"[a-zA-Z0-9._-]{1,100}", alias):
            problem = "an alias has 1 to 100 letters, digits, '.', '_' and '-'"
            raise InvalidConfig({"clusters": problem})
        if properties.get(alias, "").startswith("->"):
            raise InvalidConfig({f"{alias} ->": "a space ends a key: write the arrow without any"})
    return aliases


def _clients(side: str, cluster: Keys) -> Keys:
    """A cluster's keys as those of one side of a connector."""
    keys = {}
    for name, written in cluster.items():
        first, _, rest = name.partition(".")
        if side in _CLIENTS.get(first, ()):
            if rest != "bootstrap.servers" or written.value != cluster.get(rest, Written("")).value:
                keys[f"{side}.{name}"] = written
        # A misspelt one goes along, to be refused by the connector.
        elif difflib.get_close_matches(first.lower(), _ACCESS_WORDS, 1, 0.8):
            keys[f"{side}.cluster.{name}"] = written
    return keys


def _places(name: str, keys: Keys) -> list[str]:
    """Where a flow's key goes. Java copies a cluster's access keys into each of its clients'
    strongest layer, so a flow's weaker layers count only where the cluster says nothing."""
    first, _, rest = name.partition(".")
    if first in _CLIENTS and rest.startswith(_ACCESS):
        free = [side for side in _CLIENTS[first] if not _is_set(keys, side, rest, first)]
        return [name] if len(free) == len(_CLIENTS[first]) else [f"{side}.{name}" for side in free]
    is_shadowed = rest.startswith("cluster.") and name in keys and name not in _ALIASES
    return [] if is_shadowed else [name]


def _is_set(keys: Keys, side: str, name: str, client: str) -> bool:
    return f"{side}.cluster.{name}" in keys or f"{side}.{client}.{name}" in keys


def _under(keys: Keys, prefix: str) -> Keys:
    return {name.removeprefix(prefix): keys[name] for name in keys if name.startswith(prefix)}


def _starting(keys: Keys, prefixes: tuple[str, ...]) -> Keys:
    return {name: written for name, written in keys.items() if name.startswith(prefixes)}
