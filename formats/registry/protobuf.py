"""Confluent's ProtobufConverter, for reading."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data, Mixed, among, rows_by
from tailrace.core.kernels import Bytes, Int32s, kernel, spans
from tailrace.formats.binary.proto_files import load
from tailrace.formats.binary.protobuf import ProtobufMapping, protobuf_decoder
from tailrace.formats.binary.scanning import read_zigzag
from tailrace.formats.json.faults import Faults
from tailrace.formats.json.scan import wide
from tailrace.formats.registry.client import Registered
from tailrace.formats.registry.converter import registry_converter, reject_all, unusable
from tailrace.formats.registry.settings import WRITING_ONLY, RegistrySettings

_MALFORMED, _NO_SUCH_MESSAGE = -1, -2
_REASONS = {
    _MALFORMED: "the message indexes after the schema id are malformed",
    _NO_SUCH_MESSAGE: "the schema has no message at the indexes after the schema id",
}
_DECODERS_KEPT = 128


class ProtobufSettings(RegistrySettings, ProtobufMapping):
    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            (
                "scrub.invalid.names",
                "ignore.default.for.nullables",
                "skip.known.types",
                "reference.*",
            ),
            WRITING_ONLY,
        ),
        **dict.fromkeys(
            ("specific.protobuf.*", "derive.type"), "records never become Java objects"
        ),
        "connect.meta.data": "it only matters for Avro",
        "schema.backup.enabled=false": "it is the default",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "schema.backup.enabled": "records are not wrapped with their schemas: remove this key",
    }


class _Reader:
    """Reads the messages of one file. Each is compiled when a record first names it."""

    def __init__(self, settings: ProtobufSettings, schema: Registered) -> None:
        file = load(schema.text, schema.references)
        # Breadth first: the file's messages start at firsts[0], and those in n at firsts[n + 1].
        self._messages, firsts = file.messages(), [0]
        for message in self._messages:
            firsts.append(len(self._messages))
            self._messages += file.messages(message)
        self._firsts = np.array([*firsts, len(self._messages)], np.int32)
        self._settings, self._version = settings, schema.version
        self._decoder = lru_cache(_DECODERS_KEPT)(self._compile)

    def _compile(self, label: int) -> Callable[[pa.Array, Int32s], Data]:
        if label < 0:
            return partial(reject_all, _REASONS[label])
        message = self._messages[label]
        try:
            return protobuf_decoder(message, self._settings, self._version)
        except ValueError as error:
            return unusable(self._settings, f"the message {message.full_name}", str(error))

    def __call__(self, payloads: pa.Array) -> Mixed:
        data, offsets, _ = spans(payloads)
        labels, sizes = np.empty(len(payloads), np.int32), np.empty(len(payloads), np.int32)
        _read_indexes(data, offsets, self._firsts, labels, sizes)
        groups, faults = [], Faults()
        for rows in rows_by(labels):
            with faults, among(rows):
                own = payloads if len(rows) == len(payloads) else payloads.take(rows)
                groups.append((rows, self._decoder(int(labels[rows[0]]))(own, sizes[rows])))
        faults.check()
        return Mixed(groups)


@kernel
def _read_indexes(
    data: Bytes, offsets: Int32s, firsts: Int32s, labels: Int32s, sizes: Int32s
) -> None:
    """Find the message that each record names, and how many bytes that takes."""
    for row in range(len(labels)):
        start, end = wide(offsets[row]), wide(offsets[row + 1])
        count, at, fault = read_zigzag(data, start, end)
        outer, index = 0, 0
        # A count of 0 stands for the path [0].
        for _ in range(max(count, 1)):
            if count > 0 and not fault:
                index, at, fault = read_zigzag(data, at, end)
            if fault or count < 0 or not 0 <= index < firsts[outer + 1] - firsts[outer]:
                outer = 1 + (_MALFORMED if fault or count < 0 else _NO_SUCH_MESSAGE)
                break
            outer = 1 + firsts[outer] + index
        labels[row], sizes[row] = outer - 1, at - start


PROTOBUF = registry_converter(ProtobufSettings, "PROTOBUF", _Reader)
