"""Where an endpoint connects and as whom: by address, or by a cloud's id."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from tailrace.config import sasl
from tailrace.config.connections import BOOTSTRAP, PROTOCOL
from tailrace.config.tls import TRUST_TEXT
from tailrace.config.vault import CONNECTION, SECRET, Connection, Name
from tailrace.config.yandex import jaas_entry, with_ports
from tailrace.config.yandex_transfers.fields import Fields
from tailrace.core.errors import InvalidConfig

MANAGER_ID = "connection_manager_connection.connection_id"
MECHANISMS = {"KAFKA_MECHANISM_SHA256": "SCRAM-SHA-256", "KAFKA_MECHANISM_SHA512": "SCRAM-SHA-512"}


@dataclass(frozen=True)
class Cloud:
    """What stands for the cloud's resources."""

    #: The id of the worker's own Kafka, and whether that asks for a login.
    cluster_id: str
    has_login: bool
    connection: Callable[[str], Connection | None]


def named(cloud: Cloud, at: Fields, path: str, kind: str, name: str, user: str = "") -> str:
    """A reference to the connection that stands for the id `name`, and logs in as `user`."""
    own = f"{name}.{user}"
    chosen = own if user and cloud.connection(own) else name
    if not (connection := cloud.connection(chosen)):
        at.refuse(
            path, f"nothing stands for this id: `tailrace connection set {name} --type {kind}`"
        )
    if connection.type != kind:
        at.refuse(path, f"connection {chosen} has the type {connection.type}, not {kind}")
    if user and chosen == name and _user_of(connection) != user:
        at.refuse(path, f"connection {name} does not log in as {user}: store one named {own}")
    return Name(CONNECTION, chosen).reference


def _user_of(connection: Connection) -> str | None:
    with suppress(InvalidConfig):
        return sasl.jaas_options(connection.config.get(sasl.JAAS, "")).get("username")
    return connection.config.get("target.user")


def connect_by_id(cloud: Cloud, at: Fields, path: str, login: Fields, kind: str, key: str) -> None:
    at.put(key, named(cloud, at, path, kind, at.required(path), login.text("user")), path)
    login.ignore("password", "the named connection holds the login")


def id_path(at: Fields, cluster: str) -> str | None:
    """The field that holds a cloud's id, or None for a server of one's own."""
    chosen = at.one_of("on_premise", cluster, "connection_manager_connection")
    return {"on_premise": None, cluster: cluster}.get(chosen, MANAGER_ID)


def uses_tls(at: Fields, authority_key: str) -> bool:
    """As at Yandex, it is off unless it is enabled."""
    at.copy({"tls_mode.enabled.ca_certificate": authority_key})
    return at.has("tls_mode.enabled")


def addresses(at: Fields, hosts: Iterable[str], port_path: str) -> list[str]:
    port = at.required(port_path)
    bare = [host.strip().strip("[]") for host in hosts]
    if any(host.count(":") == 1 or set(host) & set("],/@") for host in bare):
        at.refuse("", f"a host must be one bare name or address, with its port in {port_path}")
    return [f"[{host}]:{port}" if host.count(":") > 1 else f"{host}:{port}" for host in bare]


def account_secret(at: Fields, key: str, *paths: str) -> None:
    """A service account's token or API key is the stored secret that has its id as a name."""
    given = {at.text(path): path for path in paths if at.text(path)}
    if len(given) > 1:
        at.refuse(paths[0], f"differs from {paths[1]}")
    for account, path in given.items():
        if not re.fullmatch(r"[\w.-]+", account):
            at.refuse(path, "is not the id of a service account")
        at.put(key, Name(SECRET, account).reference, path)


def connect_to_kafka(cloud: Cloud, endpoint: Fields, prefix: str) -> None:
    at, login = endpoint / "connection", endpoint / "auth.sasl"
    endpoint.take("auth.no_auth")
    if not (path := id_path(at, "cluster_id")):
        own = at / "on_premise"
        is_secure = uses_tls(own, prefix + TRUST_TEXT)
        if "@" in own.required("broker_urls"):
            own.refuse("broker_urls", "must hold no login: that goes in auth.sasl")
        servers = with_ports(",".join(own.take("broker_urls")), is_secure=is_secure)
        own.put(prefix + BOOTSTRAP, servers, "broker_urls")
        protocol = "SASL_" * endpoint.has("auth.sasl") + ("SSL" if is_secure else "PLAINTEXT")
        own.put(prefix + PROTOCOL, protocol, "tls_mode")
        if own.has("tls_mode.enabled.ca_certificate"):
            own.put(prefix + "ssl.truststore.type", "PEM", "tls_mode")
    elif at.text(path) != cloud.cluster_id or cloud.connection(cloud.cluster_id):
        login.ignore("mechanism", "the named connection holds the login")
        return connect_by_id(cloud, at, path, login, "kafka", prefix + BOOTSTRAP)
    elif not cloud.has_login:
        return endpoint.ignore("auth.sasl", "the worker's Kafka asks for no login")
    if endpoint.has("auth.sasl"):
        mechanism = MECHANISMS.get(login.text("mechanism") or "KAFKA_MECHANISM_SHA512")
        login.put(prefix + sasl.MECHANISM, mechanism or login.refuse("mechanism", "is unknown"))
        login.required("password.raw")
        login.put(
            prefix + sasl.JAAS, jaas_entry(login.required("user"), login.peek("password.raw"))
        )
    return None
