"""Records' text in object names. It cannot lead upwards, and no two texts look the same."""

import re
from hashlib import sha256

#: S3 takes names of 1,024 bytes, and MinIO 255 between slashes. A name may show its topic twice.
MAX_LABEL_BYTES = 200
MAX_KEY_BYTES = 160
HASH_DIGITS = 32
#: No escape gives this, so a shortened key differs from every whole one.
SHORTENED = "%~"

_UNSAFE = re.compile(r"[%\\\x00-\x1f\x7f]")
#: With the bytes that are not UTF-8, and the characters that a listing's XML cannot hold.
_UNSAFE_IN_KEYS = re.compile(r"[%/\\\x00-\x1f\x7f-\x9f\udc80-\udcff\ufffe\uffff]")
_NOT_NAMES = {"": "%", ".": "%2E", "..": "%2E%2E"}
_NOT_KEYS = {**_NOT_NAMES, "null": "%6Eull"}


def escape(path: str) -> str:
    """A relative path that only descends."""
    return "/".join(_NOT_NAMES.get(step, step) for step in _UNSAFE.sub(_percent, path).split("/"))


def escape_key(key: bytes | None) -> str:
    """One step of a path, of at most `MAX_KEY_BYTES`."""
    if key is None:
        return "null"
    text = _UNSAFE_IN_KEYS.sub(_percent, key[: MAX_KEY_BYTES + 1].decode(errors="surrogateescape"))
    if len(shown := text.encode()) <= MAX_KEY_BYTES:
        return _NOT_KEYS.get(text, text)
    start = shown[: MAX_KEY_BYTES - len(SHORTENED) - HASH_DIGITS].decode(errors="ignore")
    return start + SHORTENED + sha256(key).hexdigest()[:HASH_DIGITS]


def _percent(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogateescape"))
