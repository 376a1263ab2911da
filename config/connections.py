"""What the keys of one Java client mean here."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from tailrace.config import sasl, tls
from tailrace.config.keys import REQUIRED, Addresses, AnyCase, Settings, key
from tailrace.core.errors import InvalidConfig

BOOTSTRAP, PROTOCOL = "bootstrap.servers", "security.protocol"
SECURITY_KEYS = (PROTOCOL, *tls.TLS_KEYS, sasl.MECHANISM, *sasl.LOGIN_KEYS)
CLIENT_TUNING = "Tailrace sizes and paces its own requests"
SLIP_SIMILARITY = 0.92

SecurityProtocol = Annotated[Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"], AnyCase]

_NO_EFFECT = {
    "ssl.cipher.suites": "OpenSSL's forward-secret suites are offered",
    "ssl.protocol": "ssl.enabled.protocols chooses the versions",
    "ssl.provider": "TLS is OpenSSL's",
    "ssl.*manager.algorithm": "TLS is OpenSSL's",
    "ssl.secure.random.implementation": "TLS is OpenSSL's",
    "sasl.kerberos.*": "Kerberos is not supported",
    "sasl.login.*s": "a token is renewed when four fifths of its life are over",
    "sasl.login.refresh.*": "a token is renewed when four fifths of its life are over",
    "sasl.oauthbearer.*.claim.name": "only brokers look into tokens",
    "sasl.oauthbearer.expected.*": "only brokers look into tokens",
    "sasl.oauthbearer.jwks.*": "only brokers look into tokens",
    "socket.connection.setup.timeout.max.ms": "the timeout does not grow",
    "client.rack": "records are read from leaders",
    "acks": "writes always wait for all replicas in sync",
}
_UNSUPPORTED = {
    "ssl.engine.factory.class": "Java classes cannot run here",
    "sasl.login.class": "Java classes cannot run here",
    "sasl.client.callback.handler.class": "Java classes cannot run here",
    "sasl.oauthbearer.assertion.*": "only the client credentials grant is supported",
}


@dataclass(frozen=True)
class Client:
    """All that is needed to reach one cluster."""

    bootstrap: tuple[str, ...]
    id: str | None = None
    #: What the cluster's topics, groups and transactional ids start with.
    prefix: str = ""
    #: The `ssl.*` keys, or None for no TLS.
    tls: Mapping[str, str] | None = field(default=None, repr=False, hash=False)
    login: sasl.Login | None = None
    request_timeout: float = 30.0
    connect_timeout: float = 5.0

    def files(self) -> list[tuple[str, str, str]]:
        """Each file: the key that names it, that key or the option in it, and the path."""
        stores = (tls.TRUST_FILE, tls.KEY_FILE)
        found = [(name, name, path) for name, path in (self.tls or {}).items() if name in stores]
        match self.login:
            case sasl.Bearer(sasl.TokenFile(path)):
                found.append((sasl.TOKEN_URL, sasl.TOKEN_URL, path))
            case sasl.Bearer(sasl.TokenEndpoint(tls=options)):
                found += [(sasl.JAAS, name, path) for name, path in options if name in stores]
        return found


class _Keys(Settings):
    bootstrap: Addresses = key(BOOTSTRAP, REQUIRED, "")
    protocol: SecurityProtocol = key(PROTOCOL, "plaintext", "")
    client_id: str | None = key("client.id", None, "", max_length=1000)
    request_timeout_ms: int = key("request.timeout.ms", 30_000, "", ge=1000)
    connect_timeout_ms: int = key("socket.connection.setup.timeout.ms", 5000, "", ge=1)


_PLAIN_KEYS = [field.alias or "" for field in _Keys.model_fields.values()]


def make_client(keys: Mapping[str, str], prefix: str) -> Client:
    """From bare client keys. Raises `InvalidConfig`. No file is read."""
    plain, _ = _Keys.parse({name: keys[name] for name in _PLAIN_KEYS if name in keys})
    tls_keys = {name: keys[name] for name in tls.TLS_KEYS if name in keys}
    return Client(
        plain.bootstrap,
        plain.client_id,
        prefix,
        tls_keys if plain.protocol.endswith("ssl") else None,
        sasl.read_login(keys) if plain.protocol.startswith("sasl") else None,
        plain.request_timeout_ms / 1000,
        plain.connect_timeout_ms / 1000,
    )


def review(keys: Mapping[str, str], prefix: str, declared: Iterable[str] = ()) -> dict[str, str]:
    """Notes for the bare client keys without effect, under `prefix`. Raises `InvalidConfig`.

    `declared` holds further keys that count there, whose misspellings are refused too.
    """
    notes, problems = {}, {}
    known = [*_PLAIN_KEYS, *SECURITY_KEYS, "ssl.client.auth"]
    known += [name.removeprefix(prefix) for name in declared if name.startswith(prefix)]
    for name in (name for name, value in keys.items() if value.strip() and name not in known):
        if reason := _reason(_UNSUPPORTED, name):
            problems[prefix + name] = reason
        elif reason := _reason(_NO_EFFECT, name):
            notes[prefix + name] = reason
        elif slip := difflib.get_close_matches(name.lower(), known, 1, SLIP_SIMILARITY):
            problems[prefix + name] = f"unknown key; did you mean {prefix}{slip[0]}?"
        else:
            is_security = {"ssl", "sasl", "security"} & set(name.split("."))
            notes[prefix + name] = "unknown key" if is_security else CLIENT_TUNING
    if problems:
        raise InvalidConfig(problems)
    return notes


def _reason(table: Mapping[str, str], name: str) -> str | None:
    return next((why for pattern, why in table.items() if fnmatchcase(name, pattern)), None)
