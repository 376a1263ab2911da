"""The types of stored connection, and putting one's keys into a connector's config.

`${connection:NAME}` stands as the value of an address, and brings the other keys with it. So a
release that knows no connections refuses the config, where it would ignore a new key and write to
the wrong cluster. The config may then set nothing that decides where the credentials go.
"""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.config.connections import BOOTSTRAP, SECURITY_KEYS, make_client
from tailrace.config.secret_places import check_places
from tailrace.config.secrets import REFERENCE, SECRET_NAME, Scrubber, masked
from tailrace.config.vault import CONNECTION, Connection, Name, names_in
from tailrace.core.errors import InvalidConfig

#: Starts the keys that tell any of a connector's Kafka clients where and how to connect.
KAFKA_ACCESS = (
    r"(source|target|consumer|producer|admin|reporter|iceberg\.kafka)\.(.*\.)?"
    r"(bootstrap\.servers|security\.protocol|ssl\.|sasl\.)"
)
REGISTRY_KEYS = r"(schema\.registry|basic\.auth|bearer\.auth|proxy|request\.header|ssl|sasl)\."
S3_KEYS = r"aws[._](access|secret|credentials|sts|s3[._](endpoint|region))|s3\.(proxy|credentials)"
SQL_KEYS = r"target\.(hosts|user|password|tls)"
URL_KEYS = r"target\.(url|user|password|token|tls)"
DATABASE_KEY = r"|target\.database"
GCS_KEYS = r"gcs\.(endpoint|credentials)"
CATALOG_KEYS = r"iceberg\.(catalog\.(?!table-)|hadoop)|tailrace\.iceberg\.rest\."
#: Connectors declare these secret, though their names do not look it.
ALSO_SECRET = re.compile(r"header\.|(external.id|catalog\.uri|server-uri|proxy\.url)$")
#: And these only look it.
NOT_SECRET = re.compile(
    r"(\.(source|endpoint\.url|client\.id|path|default|class)|provider|enabled)$"
)


@dataclass(frozen=True)
class Place:
    """What happens when a connection stands in one key of a connector."""

    #: Matches the start of the keys that the connector may then not set.
    reserved: str
    prefix: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Type:
    #: Matches the start of the keys that such a connection may hold.
    keys: str
    places: Mapping[str, Place]
    required: str | None = None


def _kafka_place(prefix: str, other_clients: str) -> dict[str, Place]:
    return {prefix + BOOTSTRAP: Place(f"(?!{other_clients}){KAFKA_ACCESS}", prefix)}


def _one_address(address: str, keys: str) -> Type:
    return Type(keys, {address: Place(keys)}, address)


_S3_RESERVED = rf"{S3_KEYS}|store\.url|s3\.region"
_AS_CONFLUENTS = {
    **dict.fromkeys(("aws.s3.endpoint", "aws_s3_endpoint"), "store.url"),
    **dict.fromkeys(("aws.s3.region", "aws_s3_region"), "s3.region"),
}

TYPES = {
    "kafka": Type(
        f"({'|'.join(map(re.escape, (BOOTSTRAP, *SECURITY_KEYS)))})$",
        _kafka_place("source.cluster.", r"target\.|producer\.|admin\.override\.")
        | _kafka_place("target.cluster.", r"source\.|consumer\.")
        | _kafka_place("consumer.override.", r"(producer|admin)\.override\.|reporter\.")
        | _kafka_place("producer.override.", r"source\.|consumer\.|admin\.override\.")
        | _kafka_place("admin.override.", r"source\.|consumer\.|producer\.override\."),
        BOOTSTRAP,
    ),
    "registry": Type(
        REGISTRY_KEYS,
        {
            f"{prefix}schema.registry.url": Place(re.escape(prefix) + REGISTRY_KEYS, prefix)
            for prefix in ("key.converter.", "value.converter.", "parser.")
        },
        "schema.registry.url",
    ),
    "s3": Type(
        S3_KEYS,
        {
            "aws.s3.endpoint": Place(_S3_RESERVED),
            "store.url": Place(_S3_RESERVED, renamed=_AS_CONFLUENTS),
        },
    ),
    **dict.fromkeys(
        ("postgresql", "greenplum", "mysql", "mongodb", "opensearch"),
        _one_address("target.hosts", SQL_KEYS),
    ),
    **dict.fromkeys(("clickhouse", "ytsaurus"), _one_address("target.url", URL_KEYS)),
    "ydb": _one_address("target.url", URL_KEYS + DATABASE_KEY),
    "data-streams": _one_address("target.hosts", SQL_KEYS + DATABASE_KEY),
    "function": _one_address("function.url", r"function\.(url|token|tls)"),
    "gcs": Type(GCS_KEYS, {"gcs.endpoint": Place(GCS_KEYS)}),
    "catalog": Type(CATALOG_KEYS, {"iceberg.catalog.uri": Place(CATALOG_KEYS)}),
}


def credential_keys(config: Mapping[str, str]) -> list[str]:
    """Those of a connection's keys that are never shown."""
    return [
        name
        for name in config
        if ALSO_SECRET.search(name) or (SECRET_NAME.search(name) and not NOT_SECRET.search(name))
    ]


def shown(config: Mapping[str, str]) -> dict[str, str]:
    return masked(config, credential_keys(config))


def check_connection(connection: Connection) -> None:
    """Raises `InvalidConfig`. What needs files, references or plugins is checked by its users."""
    config = connection.config
    if (declared := TYPES.get(connection.type)) is None:
        raise InvalidConfig({"type": f"should be one of {', '.join(TYPES)}"})
    problems = {k: _misfit(connection.type, k) for k in config if not re.match(declared.keys, k)}
    for used, name in names_in(config, ()).items():
        if used.kind == CONNECTION:
            problems[name] = "a connection cannot use another"
    if declared.required and not config.get(declared.required):
        problems[declared.required] = "is required"
    if problems or not config:
        raise InvalidConfig(problems or {"config": "is empty"})
    check_places(config, credential_keys(config))
    if connection.type == "kafka" and not any(map(REFERENCE.search, config.values())):
        try:
            make_client(config, "")
        except InvalidConfig as error:
            raise Scrubber(config, credential_keys(config)).refusal(error) from None


def _misfit(type_name: str, name: str) -> str:
    known = (BOOTSTRAP, *SECURITY_KEYS) if type_name == "kafka" else ()
    nearest = difflib.get_close_matches(name, known, 1, 0.8)
    hint = f"did you mean {nearest[0]}?" if nearest else "set it in the connector"
    return f"is not a key of the type {type_name}; {hint}"


def keys_brought(
    config: Mapping[str, str], name: str, used: Name, connection: Connection
) -> dict[str, str]:
    """What replaces the key `name`, which names a connection. Raises `InvalidConfig`."""
    if connection.type not in TYPES:
        raise InvalidConfig({name: f"{used} has the type {connection.type}, unknown here: upgrade"})
    places = TYPES[connection.type].places
    if name not in places or config[name].strip() != used.reference:
        problem = f"is of type {connection.type}, so must be the whole of {' or '.join(places)}"
        raise InvalidConfig({name: f"{used} {problem}"})
    place = places[name]
    owner = place.prefix.removesuffix(".")
    if owner.endswith(".converter") and not config.get(owner, "").strip():
        raise InvalidConfig({owner: f"must be set beside {name}"})
    if clashes := [k for k in config if k != name and re.match(place.reserved, k, re.IGNORECASE)]:
        problem = (
            f"cannot be set beside {used} in {name}, which alone says where and how to connect"
        )
        raise InvalidConfig(dict.fromkeys(clashes, problem))
    return {place.prefix + place.renamed.get(k, k): text for k, text in connection.config.items()}
