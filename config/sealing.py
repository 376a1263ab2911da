"""Encrypting what is stored, under keys that only the workers' settings hold."""

import base64
import hashlib
import os
import re
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tailrace.core.errors import Fatal

KEYS = "tailrace.secret.keys"
KEY_BYTES, NONCE_BYTES = 32, 12
MAX_KEYS = 8
NO_KEY = (
    f"this worker has no {KEYS} (TAILRACE_SECRET_KEYS): give every worker the same key, such as"
    " one from `tailrace secret new-key`"
)


def key_texts(setting: str | None) -> list[str]:
    return re.findall(r"[^\s,]+", setting or "")


def check_keys(setting: str) -> str:
    Keyring(setting)
    return setting


def key_id_of(sealed: str) -> str:
    return sealed.partition(":")[0]


def _decode_key(text: str, place: int) -> bytes:
    with suppress(ValueError):
        if len(key := base64.b64decode(text, altchars="-_", validate=True)) == KEY_BYTES:
            return key
    raise ValueError(
        f"key {place} is not {KEY_BYTES} bytes in base64; `tailrace secret new-key` makes one"
    )


class Keyring:
    """AES-256-GCM. The first key seals, and all of them open."""

    def __init__(self, setting: str | None) -> None:
        """Raises `ValueError`, which quotes no key."""
        keys = [_decode_key(text, place) for place, text in enumerate(key_texts(setting), 1)]
        if len(keys) > MAX_KEYS:
            raise ValueError(f"lists over {MAX_KEYS} keys")
        self._keys = {hashlib.sha256(b"tailrace key id" + key).hexdigest()[:8]: key for key in keys}

    @property
    def first_id(self) -> str:
        """Raises `Fatal` if there is no key."""
        if not self._keys:
            raise Fatal(NO_KEY)
        return next(iter(self._keys))

    def seal(self, text: str, label: str) -> str:
        """`key id:base64`, which opens only under the same label."""
        nonce = os.urandom(NONCE_BYTES)
        data = AESGCM(self._keys[self.first_id]).encrypt(nonce, text.encode(), label.encode())
        return f"{self.first_id}:{base64.b64encode(nonce + data).decode()}"

    def open(self, sealed: str, label: str) -> str:
        """Raises `Fatal`."""
        key_id, _, body = sealed.partition(":")
        if key_id not in self._keys:
            own = ", ".join(self._keys)
            lack = f"this worker's {KEYS} has only {own}: add that key" if own else NO_KEY
            raise Fatal(f"it is encrypted under key {key_id}, and {lack}")
        try:
            data, cipher = base64.b64decode(body), AESGCM(self._keys[key_id])
            return cipher.decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], label.encode()).decode()
        except (InvalidTag, ValueError):
            raise Fatal("it is damaged, or was stored under another name: set it again") from None
