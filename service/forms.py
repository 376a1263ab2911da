"""What a form needs beyond Kafka Connect's validation: choices of plugins, files and sections."""

import re
from collections.abc import Iterator, Mapping

from tailrace.config.keys import key
from tailrace.config.pipeline import TransformKeys
from tailrace.config.sasl import JAAS
from tailrace.config.secrets import connector_settings, plugin_scope
from tailrace.config.tls import CHAIN_TEXT, KEY_TEXT, TRUST_TEXT
from tailrace.core import plugins
from tailrace.service.definitions import definition
from tailrace.service.review import MAX_PARTS, aliases, review, scopes
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster

#: What the file holds that a key's value may be taken from.
FILES = {
    "certificates": re.compile(r"(\.tls\.ca|truststore\.certificates|certificate\.chain)$"),
    "key": re.compile(r"keystore\.key$"),
    "schema": re.compile(r"(^parser\.fields|schema\.content)$"),
    "credentials": re.compile(r"credentials\.json$"),
}
#: A section's first group is what its TLS keys start with.
TLS_SECTION = re.compile(r"(.*\.)ssl\.\*|(.*(?:cluster|override|schema\.registry)\.)\*")
KAFKA_SECTION = re.compile(r"(.*(?:cluster|override)\.)\*")
TLS_KEYS = {
    TRUST_TEXT: ("The authorities to trust, as PEM.", False),
    CHAIN_TEXT: ("The client's certificate and its chain, as PEM.", False),
    KEY_TEXT: ("The client's private key, as PEM.", True),
    "ssl.key.password": ("The password of that key, if it is encrypted.", True),
}
KAFKA_KEYS = {
    "security.protocol": ("PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.", False),
    "sasl.mechanism": ("Such as PLAIN or SCRAM-SHA-512.", False),
    JAAS: ("The login module, with its user name and password.", True),
}
ALIAS_KEYS = {
    "transforms": {
        "type": "The transform.",
        "predicate": "The alias of a predicate that records must meet.",
        "negate": "With true, records must fail the predicate.",
    },
    "predicates": {"type": "The predicate."},
}


async def form(cluster: Cluster, plugin: str, config: Mapping[str, str]) -> Json:
    reply = await review(cluster, plugin, config)
    return await plugins.on_plugin_thread(_completed, reply, config)


def _completed(reply: Json, config: Mapping[str, str]) -> Json:
    sections = _sections(config)
    entries = {entry["definition"]["name"]: entry for entry in reply["configs"]}
    for name, doc, secret in (*_alias_keys(config), *_client_keys(sections)):
        blank: Json = {"name": name, "value": None, "recommended_values": [], "errors": []}
        entry = entries.setdefault(name, {"definition": {}, "value": blank | {"visible": True}})
        if plugin_scope(name) or not entry["definition"].get("documentation"):
            entry["definition"] = definition(name, key(name, None, doc, secret=secret))
    for name, entry in entries.items():
        kinds = (kind for kind, pattern in FILES.items() if pattern.search(name))
        entry["definition"]["file"] = next(kinds, None)
        if choices := _plugins_for(name):
            entry["value"]["recommended_values"] = choices
    listed = [{"name": name, "documentation": doc} for name, doc in sections.items()]
    return reply | {"configs": [*entries.values()], "sections": listed}


def _sections(config: Mapping[str, str]) -> dict[str, str]:
    return {
        prefix + field.alias: field.description or ""
        for prefix, settings in scopes(connector_settings(config), config).items()
        for field in settings.model_fields.values()
        if field.alias and field.alias.endswith(".*")
    }


def _alias_keys(config: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    if issubclass(connector_settings(config), TransformKeys):
        for section, keys in ALIAS_KEYS.items():
            for alias in aliases(config, section)[:MAX_PARTS]:
                yield from ((f"{section}.{alias}.{own}", doc, False) for own, doc in keys.items())


def _client_keys(sections: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    for pattern, keys in ((TLS_SECTION, TLS_KEYS), (KAFKA_SECTION, KAFKA_KEYS)):
        for match in filter(None, map(pattern.fullmatch, sections)):
            prefix = match[match.lastindex or 0]
            yield from ((prefix + name, *described) for name, described in keys.items())


def _plugins_for(name: str) -> list[str]:
    if name == "target":
        return sorted(plugins.installed("target"))
    scope = plugin_scope(name)
    return sorted(plugins.installed(scope[1]), key=lambda n: ("." in n, n)) if scope else []
