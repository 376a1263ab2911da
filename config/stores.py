"""Certificates and private keys from PEM, PKCS12 and JKS. The contents tell which it is.

Everything here raises `ValueError`, with a text that quotes nothing of the store.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)

from tailrace.config import jks

_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]{1,40})-----([^-]*)-----END \1-----")
_PEM_START = b"-----BEGIN "
_JCEKS_MAGIC = bytes.fromhex("cececece")


def trusted_certificates(store: bytes, password: str | None) -> list[bytes]:
    """As DER, and left to OpenSSL to parse: it is the more lenient with old roots."""
    if store.startswith(jks.MAGIC):
        found = [der for entry in jks.read_entries(store, password) for der in entry.chain[:1]]
    elif _PEM_START in store:
        found = _pem_certificates(store)
    else:
        found = [each.public_bytes(Encoding.DER) for each in _open_pkcs12(store, password)[1]]
    if not found:
        raise ValueError("it holds no certificate")
    return found


def identity(
    store: bytes, password: str | None, key_password: str | None, passphrase: bytes | None
) -> tuple[bytes, bytes]:
    """The certificate chain, and the first private key under any `passphrase`, as PEM."""
    key, chain = None, []
    if store.startswith(jks.MAGIC):
        for sealed, certificates in jks.read_entries(store, password):
            if sealed:
                key = _private_key(jks.decrypt_key(sealed, key_password or password or ""), None)
                chain = [*map(_certificate, certificates)]
                break
    elif _PEM_START in store:
        key, chain = _pem_key(store, key_password), [*map(_certificate, _pem_certificates(store))]
    else:
        key, chain = _open_pkcs12(store, password or key_password)
    if key is None:
        raise ValueError("it holds no private key that can be read")
    own = [certificate for certificate in chain if certificate.public_key() == key.public_key()]
    if not own:
        raise ValueError("it holds no certificate for its private key")
    sealing = BestAvailableEncryption(passphrase) if passphrase else NoEncryption()
    text = b"".join(each.public_bytes(Encoding.PEM) for each in dict.fromkeys([own[0], *chain]))
    return text, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, sealing)


def _open_pkcs12(store: bytes, password: str | None) -> tuple[Any, list[x509.Certificate]]:
    if store.startswith(_JCEKS_MAGIC):
        raise ValueError("it is JCEKS: convert it with keytool -importkeystore")
    try:
        key, own, others = pkcs12.load_key_and_certificates(store, (password or "").encode())
    except (ValueError, UnsupportedAlgorithm):
        state = "wrong" if password else "missing"
        raise ValueError(f"the password is {state}, or it is no PEM, PKCS12 or JKS store") from None
    return key, [own, *others] if own else others


def _pem_blocks(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Properties files and variables turn line ends into spaces or `\\n`, or drop them."""
    for label, body in _PEM_BLOCK.findall(re.sub(rb"\\[rn]", b"", text)):
        yield label, base64.b64decode(body)


def _pem_certificates(text: bytes) -> list[bytes]:
    return [der for label, der in _pem_blocks(text) if label == b"CERTIFICATE"]


def _pem_key(text: bytes, password: str | None) -> Any:
    if b"Proc-Type: 4,ENCRYPTED" in text:
        raise ValueError(
            "its key has OpenSSL's old encryption: convert it with openssl pkcs8 -topk8"
        )
    for label, der in _pem_blocks(text):
        if label == b"ENCRYPTED PRIVATE KEY":
            if not password:
                raise ValueError("its key is encrypted, and ssl.key.password is not set")
            return _private_key(der, password.encode())
        if label.endswith(b"PRIVATE KEY"):
            return _private_key(der, None)
    return None


def _private_key(der: bytes, password: bytes | None) -> Any:
    try:
        return serialization.load_der_private_key(der, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        cause = "the key's password is wrong" if password else "its private key is malformed"
        raise ValueError(cause) from None


def _certificate(der: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_der_x509_certificate(der)
        certificate.public_key()
    except (ValueError, x509.InvalidVersion, UnsupportedAlgorithm):
        raise ValueError("it holds a malformed certificate") from None
    return certificate
