"""Layering the worker's and a connector's keys into clients, and what a connector may not do.

Whoever can call the API can write a connector's config. So that config gets the worker's
credentials only for the worker's own brokers, and only the keys that the worker's config lists.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from tailrace.config import sasl, tls
from tailrace.config.client_keys import KINDS, ConnectorClients, SinkClients, WorkerClients
from tailrace.config.connections import (
    BOOTSTRAP,
    PROTOCOL,
    SECURITY_KEYS,
    Client,
    make_client,
)
from tailrace.config.creation import TopicCreation
from tailrace.config.private import is_private_file, is_within
from tailrace.core.errors import InvalidConfig

__all__ = [
    "Client",
    "ConnectorClients",
    "SinkClients",
    "check_clients",
    "connector_client",
    "open_stores",
    "store_files",
    "worker_client",
]

CLOUD_KEY_FILE = ".credentials.path"
CREDENTIALS = (*tls.IDENTITY_KEYS, *sasl.LOGIN_KEYS)
NOT_READABLE = "names a file outside the worker's tailrace.store.paths; list its folder there"

#: With another value for one of these, credentials could reach someone else, or go unprotected.
_SAFEGUARDS = {
    PROTOCOL: "plaintext",
    tls.HOSTNAME_CHECK: "https",
    **dict.fromkeys((sasl.MECHANISM, sasl.TOKEN_URL, tls.TRUST_FILE, tls.TRUST_TEXT), ""),
}
#: Setting a key hides the weaker layers' other way to say the same.
_REPLACES = {
    tls.TRUST_FILE: (tls.TRUST_TEXT,),
    tls.TRUST_TEXT: (tls.TRUST_FILE,),
    tls.KEY_FILE: (tls.KEY_TEXT, tls.CHAIN_TEXT),
    tls.KEY_TEXT: (tls.KEY_FILE,),
    sasl.JAAS: (sasl.CLIENT_ID, sasl.CLIENT_SECRET),
}
_PRINCIPAL_KEYS = (PROTOCOL, sasl.MECHANISM, sasl.JAAS)


class _Value(NamedTuple):
    text: str
    #: The prefix under which it was written.
    prefix: str
    is_workers: bool


_Keys = dict[str, _Value]


def worker_client(worker: WorkerClients) -> Client:
    """The client for the worker's own group and topics."""
    return make_client(_own_keys(worker), worker.prefix)


def connector_client(
    kind: str,
    settings: ConnectorClients,
    worker: WorkerClients,
    layer: Mapping[str, str] = {},
    layer_prefix: str = "",
) -> Client:
    """A connector's "consumer", "producer" or "admin". Raises `InvalidConfig`.

    `layer` holds bare client keys from the connector's config that override all others,
    and `layer_prefix` is what they are written under.
    """
    with _layered(kind, settings, worker, _values(layer, layer_prefix, is_workers=False)) as client:
        return client


def check_clients(settings: ConnectorClients, worker: WorkerClients) -> dict[str, str]:
    """Notes for the keys that this worker leaves without effect. Raises `InvalidConfig`.

    It blocks, to try the stores.
    """
    _enforce_policy(settings, worker)
    _check_converter_stores(settings.keys_under(""), worker)
    for name, path in store_files(settings.keys_under("")).items():
        if name.endswith(CLOUD_KEY_FILE) and not _may_read(worker, name, path):
            raise InvalidConfig({name: NOT_READABLE})
    notes: dict[str, str] = {}
    if isinstance(settings, TopicCreation):
        notes = settings.creation_notes(worker.topic_creation)
    for name, layers in settings.client_layers.items():
        if name in settings.main_clients or settings.keys_under(layers[-1]):
            with _layered(name, settings, worker, {}) as client:
                open_stores(client)
    return notes


def store_files(config: Mapping[str, str]) -> dict[str, str]:
    """The keys of a connector's config that name stores."""
    named = {name: path.strip() for name, path in config.items() if path.strip()}
    endings = (tls.TRUST_FILE, tls.KEY_FILE, CLOUD_KEY_FILE)
    return {name: path for name, path in named.items() if name.endswith(endings)}


def _may_read(worker: WorkerClients, name: str, path: str) -> bool:
    """Whether a connector's key may name this file. Nothing in a trust store is ever sent."""
    if "\0" in path:
        return False
    own = worker.keys_under("")
    trusted = [own[other] for other in own if other.endswith(tls.TRUST_FILE)]
    if name.endswith(tls.TRUST_FILE) and (path in trusted or not is_private_file(path, own)):
        return True
    return is_within(path, worker.store_paths)


def _check_converter_stores(config: Mapping[str, str], worker: WorkerClients) -> None:
    """A converter may also name the worker's own key store, for the worker's own registry."""
    workers = worker.keys_under("")
    for name, path in store_files(config).items():
        if converter := re.match(r"\w+\.converter\.", name):
            access = (name, f"{converter[0]}schema.registry.url")
            is_workers = all(config.get(key) == workers.get(key) for key in access)
            if not (is_workers or _may_read(worker, name, path)):
                raise InvalidConfig({name: NOT_READABLE})


def _own_keys(worker: WorkerClients) -> dict[str, str]:
    return worker.keys_under("") | {BOOTSTRAP: ",".join(worker.bootstrap)}


def open_stores(client: Client) -> None:
    """Raise `InvalidConfig` now for a store that no connection could use."""
    if client.tls is not None:
        tls.ssl_context(client.tls)


def _enforce_policy(settings: ConnectorClients, worker: WorkerClients) -> None:
    policy = worker.override_policy
    if policy == "all":
        return
    allowed = {"principal": _PRINCIPAL_KEYS, "allowlist": worker.override_allowlist}.get(policy, ())
    problem = f"the worker's override policy, {policy.title()}, does not allow it"
    if problems := {
        f"{kind}.override.{name}": problem
        for kind in KINDS
        for name in settings.keys_under(f"{kind}.override.")
        if name not in allowed
    }:
        raise InvalidConfig(problems)


@contextmanager
def _layered(
    name: str, settings: ConnectorClients, worker: WorkerClients, layer: _Keys
) -> Iterator[Client]:
    """The client. What is refused inside is blamed on the keys as they were written."""
    prefixes = settings.client_layers[name]
    own: _Keys = {}
    for prefix in prefixes:
        own = _overlay(own, _values(settings.keys_under(prefix), prefix, is_workers=False))
    own = _overlay(own, layer)
    inherited = _workers_keys(name.rpartition(".")[2], worker)
    elsewhere = BOOTSTRAP in own and not _is_among(own[BOOTSTRAP].text, inherited[BOOTSTRAP].text)
    changed = BOOTSTRAP if elsewhere else _changed_safeguard(own, inherited)
    if elsewhere:
        # As in Connect, an override starts from the worker's keys for that kind of client.
        is_override = own[BOOTSTRAP].prefix.endswith(".override.")
        inherited = {k: value for k, value in inherited.items() if value.prefix and is_override}
    withheld = [k for k in CREDENTIALS if changed and inherited.pop(k, None) and k not in own]
    keys = _overlay(inherited, own)
    try:
        is_own_cluster = not elsewhere or _is_among(
            keys[BOOTSTRAP].text, ",".join(worker.bootstrap)
        )
        texts = {k: value.text for k, value in keys.items()}
        client = make_client(texts, worker.prefix if is_own_cluster else "")
        for key, option, path in client.files():
            is_inherited = key in inherited and inherited[key].text == texts[key]
            if not (is_inherited or _may_read(worker, option, path)):
                raise InvalidConfig({key: NOT_READABLE})
        yield client
    except InvalidConfig as error:
        problems = {}
        for key, problem in error.problems.items():
            value = keys.get(key) or _Value("", prefixes[0], is_workers=False)
            if value.is_workers:
                problem += " (in the worker's settings)"
            elif changed and key in withheld:
                problem += f"; the worker's is not used, as {own[changed].prefix}{changed} differs"
            problems[value.prefix + key] = problem
        raise InvalidConfig(problems) from None


def _workers_keys(kind: str, worker: WorkerClients) -> _Keys:
    """The worker's own security applies, unless this kind of client is given its own way in.

    As in Connect, an admin starts from it even then.
    """
    bare, own = _own_keys(worker), _values(worker.keys_under(f"{kind}."), f"{kind}.", True)
    elsewhere = BOOTSTRAP in own and not _is_among(own[BOOTSTRAP].text, bare[BOOTSTRAP])
    is_apart = elsewhere or (PROTOCOL in own and kind != "admin")
    shared = (BOOTSTRAP,) if is_apart else (BOOTSTRAP, *SECURITY_KEYS)
    return _overlay(_values({k: bare[k] for k in shared if k in bare}, "", True), own)


def _changed_safeguard(own: _Keys, inherited: _Keys) -> str | None:
    for name, default in _SAFEGUARDS.items():
        old = inherited[name].text if name in inherited else default
        # These two take any letter case. Paths and URLs do not.
        fold = str.lower if name in (PROTOCOL, tls.HOSTNAME_CHECK) else str
        if name in own and fold(own[name].text) != fold(old):
            return name
    return None


def _values(keys: Mapping[str, str], prefix: str, is_workers: bool) -> _Keys:
    return {
        name: _Value(text, prefix, is_workers)
        for name, text in keys.items()
        if text or name == tls.HOSTNAME_CHECK
    }


def _overlay(weak: _Keys, strong: _Keys) -> _Keys:
    hidden = {other for name in strong for other in _REPLACES.get(name, ())}
    return {name: value for name, value in weak.items() if name not in hidden} | strong


def _is_among(servers: str, others: str) -> bool:
    def addresses(text: str) -> set[str]:
        return {item.rpartition("://")[2].strip().lower() for item in text.split(",")} - {""}

    return addresses(servers) <= addresses(others)
