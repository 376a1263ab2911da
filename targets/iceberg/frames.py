"""Control messages as bytes: compressed JSON, in as many frames as its size needs."""

import logging
import struct
from collections.abc import Collection
from uuid import uuid4

import zstandard

from tailrace.targets.iceberg.protocol import Answer, Message, Outcome, Start

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
#: Of an answer with upserts, which a reader of version 1 alone would take for appends.
UPSERTS_VERSION = 2
#: Version, kind, message id, this frame's index, the number of frames.
HEADER = struct.Struct(">BB16sHH")
KINDS: tuple[type[Message], ...] = (Start, Answer, Outcome)
#: Under a broker's default `message.max.bytes`, so a topic made by hand needs no settings.
FRAME_BYTES = 900_000
MAX_INCOMPLETE = 64


def to_frames(message: Message) -> list[bytes]:
    body = zstandard.compress(message.model_dump_json().encode())
    parts = [body[at : at + FRAME_BYTES] for at in range(0, len(body), FRAME_BYTES)]
    kind, name = KINDS.index(type(message)), uuid4().bytes
    has_upserts = isinstance(message, Answer) and any(claim.changes for claim in message.claims)
    version = UPSERTS_VERSION if has_upserts else FORMAT_VERSION
    return [
        HEADER.pack(version, kind, name, index, len(parts)) + part
        for index, part in enumerate(parts)
    ]


class Assembler:
    """Puts together the messages of some kinds. One that lacks a frame is simply lost."""

    def __init__(self, kinds: Collection[type[Message]]) -> None:
        self._kinds = {KINDS.index(kind) for kind in kinds}
        self._incomplete: dict[bytes, dict[int, bytes]] = {}

    def add(self, frame: bytes) -> Message | None:
        try:
            return self._add(frame)
        except (ValueError, KeyError, struct.error, zstandard.ZstdError) as error:
            log.warning("Ignoring a control message that cannot be read: %s", error)
            return None

    def _add(self, frame: bytes) -> Message | None:
        version, kind, name, index, count = HEADER.unpack_from(frame)
        if version not in (FORMAT_VERSION, UPSERTS_VERSION):
            raise ValueError(f"it has format version {version}, which is unknown")
        if kind not in self._kinds:
            return None
        parts = self._incomplete.pop(name, {}) | {index: frame[HEADER.size :]}
        if len(parts) < count:
            self._incomplete[name] = parts
            if len(self._incomplete) > MAX_INCOMPLETE:
                del self._incomplete[next(iter(self._incomplete))]
            return None
        body = zstandard.decompress(b"".join(parts[at] for at in range(count)))
        return KINDS[kind].model_validate_json(body)
