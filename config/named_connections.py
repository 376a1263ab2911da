"""The types of stored connection, and putting one's keys into a connector's config.

`${connection:NAME}` stands as the value of an address, and brings the other keys with it. So a
release that knows no connections refuses the config, where it would ignore a new key and write to
the wrong cluster. The config may then set nothing that decides where the credentials go.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tailrace.config.connections import BOOTSTRAP, SECURITY_KEYS, make_client
from tailrace.config.secrets import PROVIDED, REFERENCE, SECRET_NAME, Scrubber, masked
from tailrace.config.vault import CONNECTION, Connection, Name, WorkerVault, names_in
from tailrace.core.errors import Fatal, InvalidConfig

#: Where a Kafka connection may stand, each with the prefixes of keys that never reach its clients.
KAFKA_PLACES = {
    "source.cluster.": ("target.", "producer."),
    "target.cluster.": ("source.", "consumer."),
    "consumer.override.": ("producer.override.", "admin.override.", "reporter."),
    "producer.override.": ("source.", "consumer.", "admin.override."),
    "admin.override.": ("source.cluster.", "consumer.", "producer.override."),
}
KAFKA_ACCESS = re.compile(
    r"(source|target|consumer|producer|admin|reporter|iceberg\.kafka)\.(.*\.)?"
    r"(bootstrap\.servers|security\.protocol|ssl\.|sasl\.)"
)
#: These only look secret.
PLAIN_NAME = re.compile(r"\.(source|url|uri|provider|id|type|urlencode)$|enabled$")


@dataclass(frozen=True)
class Type:
    address: str
    #: The prefixes under which the address may hold the reference.
    places: Collection[str]
    #: Matches the start of the keys that the connection may hold, and so its users may not.
    owns: str
    needs_address: bool = False


TYPES = {
    "kafka": Type(BOOTSTRAP, KAFKA_PLACES, r"bootstrap\.|security\.|ssl\.|sasl\.", True),
    "registry": Type(
        "schema.registry.url",
        ("key.converter.", "value.converter."),
        r"(schema\.registry|basic\.auth|bearer\.auth|proxy|request\.header|ssl|sasl)\.",
        True,
    ),
    "s3": Type(
        "aws.s3.endpoint",
        ("",),
        r"aws[._](access|secret|credentials|sts|s3[._]endpoint|s3[._]region)"
        r"|store\.url|s3\.(proxy|credentials)",
    ),
    "gcs": Type("gcs.endpoint", ("",), r"gcs\.(endpoint|credentials)"),
    "catalog": Type(
        "iceberg.catalog.uri",
        ("",),
        r"iceberg\.(catalog\.(?!table-)|hadoop)|tailrace\.iceberg\.rest\.",
    ),
}


def credential_keys(config: Mapping[str, str]) -> list[str]:
    """Those of a connection's keys that are never shown."""
    return [
        name
        for name in config
        if "header." in name or (SECRET_NAME.search(name) and not PLAIN_NAME.search(name))
    ]


def shown(config: Mapping[str, str]) -> dict[str, str]:
    return masked(config, credential_keys(config))


def check_connection(connection: Connection) -> None:
    """Raises `InvalidConfig`. What needs files, references or plugins is checked by its users."""
    config = connection.config
    if connection.type not in TYPES:
        raise InvalidConfig({"type": f"should be one of {', '.join(TYPES)}"})
    problems = {name: problem for name in config if (problem := _misfit(connection.type, name))}
    for used, name in names_in(config, ()).items():
        if used.kind == CONNECTION:
            problems[name] = "a connection cannot use another"
    if TYPES[connection.type].needs_address and not config.get(TYPES[connection.type].address):
        problems[TYPES[connection.type].address] = "is required"
    if problems or not config:
        raise InvalidConfig(problems or {"config": "is empty"})
    if connection.type == "kafka" and not any(map(REFERENCE.search, config.values())):
        try:
            make_client(config, "")
        except InvalidConfig as error:
            raise Scrubber(config, credential_keys(config)).refusal(error) from None


def _misfit(type_name: str, name: str) -> str | None:
    known = (BOOTSTRAP, *SECURITY_KEYS) if type_name == "kafka" else ()
    if name in known if known else re.match(TYPES[type_name].owns, name):
        return None
    nearest = difflib.get_close_matches(name, known, 1, 0.8)
    hint = f"did you mean {nearest[0]}?" if nearest else "set it in the connector"
    return f"is not a key of a {type_name} connection; {hint}"


def with_connections(
    config: Mapping[str, str], worker: WorkerVault, providers: Collection[str]
) -> dict[str, str]:
    """The config with each connection's keys in place of its reference.

    Raises `InvalidConfig`, whose cause is a `Fatal` if the connection may yet become readable.
    """
    whole = dict(config)
    for name, value in config.items():
        for used in names_in({name: value}, providers):
            if used.kind == CONNECTION:
                try:
                    connection = worker.vault.connection(used.name)
                except Fatal as error:
                    problem = f"{used.reference} cannot be read: {error}"
                    raise InvalidConfig({name: problem}) from error
                PROVIDED.learn(connection.config, credential_keys(connection.config))
                place = _place(config, name, used, connection.type)
                _refuse_overrides(config, name, used, connection.type, place)
                del whole[name]
                whole |= {place + own: text for own, text in connection.config.items()}
    return whole


def _place(config: Mapping[str, str], name: str, used: Name, type_name: str) -> str:
    if type_name not in TYPES:
        raise InvalidConfig({name: f"{used} has the type {type_name}, unknown here: upgrade"})
    places = {place + TYPES[type_name].address: place for place in TYPES[type_name].places}
    if name not in places or config[name].strip() != used.reference:
        problem = f"{used} is of type {type_name}, and must be the whole of {' or '.join(places)}"
        raise InvalidConfig({name: problem})
    converter = places[name].removesuffix(".")
    if converter.endswith(".converter") and not config.get(converter, "").strip():
        raise InvalidConfig({converter: f"must be set beside {name}"})
    return places[name]


def _refuse_overrides(
    config: Mapping[str, str], own: str, used: Name, type_name: str, place: str
) -> None:
    def overrides(name: str) -> bool:
        if type_name == "kafka":
            return bool(KAFKA_ACCESS.match(name)) and not name.startswith(KAFKA_PLACES[place])
        return bool(re.match(f"{re.escape(place)}(?:{TYPES[type_name].owns})", name))

    if clashes := [name for name in config if name != own and overrides(name.lower())]:
        problem = f"cannot be set beside {used} in {own}, which alone says where and how to connect"
        raise InvalidConfig(dict.fromkeys(clashes, problem))
