"""TLS contexts from Kafka's `ssl.*` keys."""

import os
import secrets
import ssl
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tailrace.core.errors import InvalidConfig

MAX_FILE_BYTES = 4 << 20

HOSTNAME_CHECK = "ssl.endpoint.identification.algorithm"
TRUST_FILE, TRUST_TEXT = "ssl.truststore.location", "ssl.truststore.certificates"
KEY_FILE, KEY_TEXT = "ssl.keystore.location", "ssl.keystore.key"
CHAIN_TEXT = "ssl.keystore.certificate.chain"

TRUST_KEYS = (TRUST_FILE, TRUST_TEXT, "ssl.truststore.password", "ssl.truststore.type")
IDENTITY_KEYS = (
    *(KEY_FILE, KEY_TEXT, CHAIN_TEXT),
    *("ssl.keystore.password", "ssl.keystore.type", "ssl.key.password"),
)
TLS_KEYS = (*TRUST_KEYS, *IDENTITY_KEYS, HOSTNAME_CHECK, "ssl.enabled.protocols")

_VERSIONS = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH = {
    "none": ssl.CERT_NONE,
    "requested": ssl.CERT_OPTIONAL,
    "required": ssl.CERT_REQUIRED,
}


class ServerPem(NamedTuple):
    chain: bytes
    key: bytes
    #: Whom a client's certificate must come from, if one is required.
    trusted: bytes | None


def ssl_context(keys: Mapping[str, str]) -> ssl.SSLContext:
    """A client's context, from bare `ssl.*` keys. It blocks. Raises `InvalidConfig`."""
    algorithm = keys.get(HOSTNAME_CHECK, "https").strip().lower()
    if algorithm not in ("https", "", "none", '""'):
        raise InvalidConfig({HOSTNAME_CHECK: "should be https, or blank or none for no check"})
    context = _context(ssl.PROTOCOL_TLS_CLIENT, keys)
    context.check_hostname = algorithm == "https"
    if not _load_trust(context, keys):
        context.load_default_certs()
    _load_identity(context, keys)
    return context


def server_context(keys: Mapping[str, str]) -> ssl.SSLContext:
    """A listener's context, from bare `ssl.*` keys. It blocks. Raises `InvalidConfig`."""
    client_auth = (keys.get("ssl.client.auth") or "none").lower()
    if client_auth not in _CLIENT_AUTH:
        raise InvalidConfig({"ssl.client.auth": "should be none, requested or required"})
    context = _context(ssl.PROTOCOL_TLS_SERVER, keys)
    context.verify_mode = _CLIENT_AUTH[client_auth]
    if not _load_identity(context, keys):
        raise InvalidConfig({KEY_FILE: "is required for an https listener"})
    if client_auth != "none" and not _load_trust(context, keys):
        raise InvalidConfig({TRUST_FILE: "is required to check the certificates of clients"})
    return context


def server_pem(keys: Mapping[str, str]) -> ServerPem:
    """What `server_context` loads, for a server that takes only PEM in memory."""
    context = server_context(keys)
    chain, key = _identity(keys, KEY_TEXT if keys.get(KEY_TEXT) else KEY_FILE, None)
    if context.verify_mode != ssl.CERT_REQUIRED:
        return ServerPem(chain, key, None)
    trusted = _trusted(keys, TRUST_TEXT if keys.get(TRUST_TEXT) else TRUST_FILE)
    return ServerPem(chain, key, "".join(map(ssl.DER_cert_to_PEM_cert, trusted)).encode())


def read_small_file(location: str) -> bytes:
    """A store or a token. Raises `OSError` or `ValueError`."""
    path = Path(location)
    if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
        raise ValueError(f"it is not a file of at most {MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def _context(side: int, keys: Mapping[str, str]) -> ssl.SSLContext:
    listed = (keys.get("ssl.enabled.protocols") or ",".join(_VERSIONS)).lower().split(",")
    versions = [_VERSIONS[name] for name in map(str.strip, listed) if name in _VERSIONS]
    if not versions:
        raise InvalidConfig({"ssl.enabled.protocols": "must include TLSv1.2 or TLSv1.3"})
    context = ssl.SSLContext(side)
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    # Java trusts every certificate in a store, be it a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _load_trust(context: ssl.SSLContext, keys: Mapping[str, str]) -> bool:
    if not (source := _source(keys, TRUST_FILE, TRUST_TEXT)):
        return False
    with _blaming(source):
        context.load_verify_locations(cadata=b"".join(_trusted(keys, source)))
    return True


def _trusted(keys: Mapping[str, str], source: str) -> list[bytes]:
    from tailrace.config.stores import trusted_certificates

    with _blaming(source):
        return trusted_certificates(_contents(keys, source), keys.get("ssl.truststore.password"))


def _load_identity(context: ssl.SSLContext, keys: Mapping[str, str]) -> bool:
    if bool(keys.get(KEY_TEXT)) != bool(keys.get(CHAIN_TEXT)):
        raise InvalidConfig({KEY_TEXT: f"and {CHAIN_TEXT} must be set together"})
    if not (source := _source(keys, KEY_FILE, KEY_TEXT)):
        return False
    passphrase = secrets.token_hex().encode()
    chain, key = _identity(keys, source, passphrase)
    with _blaming(source), nameless_file(chain) as chain_path, nameless_file(key) as key_path:
        context.load_cert_chain(chain_path, key_path, passphrase)
    return True


def _identity(
    keys: Mapping[str, str], source: str, passphrase: bytes | None
) -> tuple[bytes, bytes]:
    from tailrace.config.stores import identity

    passwords = keys.get("ssl.keystore.password"), keys.get("ssl.key.password")
    with _blaming(source):
        store = _contents(keys, source) + keys.get(CHAIN_TEXT, "").encode()
        return identity(store, *passwords, passphrase)


def _source(keys: Mapping[str, str], file: str, text: str) -> str | None:
    if keys.get(file) and keys.get(text):
        raise InvalidConfig({file: f"cannot be set together with {text}"})
    return next((name for name in (file, text) if keys.get(name)), None)


def _contents(keys: Mapping[str, str], name: str) -> bytes:
    return read_small_file(keys[name]) if name in (TRUST_FILE, KEY_FILE) else keys[name].encode()


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidConfig({name: f"cannot be used: {cause}"}) from None


@contextmanager
def nameless_file(data: bytes) -> Iterator[str]:
    """Python loads keys only from paths. On Linux this one needs no disk at all."""
    in_memory = sys.platform == "linux"
    with (
        os.fdopen(os.memfd_create("tls"), "w+b") if in_memory else tempfile.TemporaryFile() as file
    ):
        file.write(data)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
