"""Reading Java's JKS key stores. The only library for them needs a C compiler to install."""

import hashlib
import hmac
import io
from typing import NamedTuple

MAGIC = bytes.fromhex("feedfeed")
_KEY_ENTRY, _DIGEST_SIZE = 1, 20
#: The format mixes this text into its checksum.
_CHECKSUM_SALT = b"Mighty Aphrodite"


class Entry(NamedTuple):
    #: Still encrypted. None for a trusted certificate.
    key: bytes | None
    chain: list[bytes]


def read_entries(data: bytes, password: str | None) -> list[Entry]:
    """As in Java, a store is read unchecked if there is no password. Raises `ValueError`."""
    body, checksum = data[:-_DIGEST_SIZE], data[-_DIGEST_SIZE:]
    if password and not hmac.compare_digest(checksum, _digest(password, _CHECKSUM_SALT + body)):
        raise ValueError("the password is wrong, or the file is damaged")
    source = io.BytesIO(body[len(MAGIC) :])

    def take(size: int) -> bytes:
        if len(taken := source.read(size)) < size:
            raise ValueError("the file is cut short")
        return taken

    def number(size: int) -> int:
        return int.from_bytes(take(size))

    def certificate() -> bytes:
        take(number(2))  # The type, which is X.509.
        return take(number(4))

    if (version := number(4)) != 2:
        raise ValueError(f"it is of version {version}, and only 2 is read")
    entries = []
    for _ in range(number(4)):
        has_key = number(4) == _KEY_ENTRY
        take(number(2) + 8)  # The alias and the date.
        key = take(number(4)) if has_key else None
        entries.append(Entry(key, [certificate() for _ in range(number(4) if has_key else 1)]))
    return entries


def decrypt_key(entry: bytes, password: str) -> bytes:
    """An entry's key as PKCS #8. Raises `ValueError`."""
    _, after_algorithm = _split_der(_split_der(entry)[0])
    sealed, _ = _split_der(after_algorithm)
    block, hidden = sealed[:_DIGEST_SIZE], sealed[_DIGEST_SIZE:-_DIGEST_SIZE]
    stream = bytearray()
    while len(stream) < len(hidden):
        block = _digest(password, block)
        stream += block
    key = bytes(a ^ b for a, b in zip(hidden, stream, strict=False))
    if not hmac.compare_digest(sealed[-_DIGEST_SIZE:], _digest(password, key)):
        raise ValueError("the key's password is wrong")
    return key


def _digest(password: str, data: bytes) -> bytes:
    return hashlib.sha1(password.encode("utf-16-be") + data).digest()


def _split_der(data: bytes) -> tuple[bytes, bytes]:
    """The contents of the first DER value, and what follows it."""
    start, size = 2, int.from_bytes(data[1:2])
    if size > 0x7F:
        start += size & 0x7F
        size = int.from_bytes(data[2:start])
    return data[start : start + size], data[start + size :]
