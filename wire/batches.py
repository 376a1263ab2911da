"""Fetched bytes as record batches: their headers, checksums and transactions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from tailrace.core.errors import Fatal, Transient
from tailrace.core.kernels import Bytes, Int64s, copy_bytes, inlined, kernel, readonly
from tailrace.core.positions import TopicPartition
from tailrace.wire.legacy import upgrade

HEADER_SIZE = 61
#: A batch's checksum covers everything from here on.
CHECKED_FROM = 21
CODEC_MASK, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL, DELETE_HORIZON = 7, 8, 16, 32, 64

_FIELDS = "at size base last epoch crc attributes base_time max_time producer records"
#: One batch: where it lies in the fetched bytes, and what its header says.
HEADER = np.dtype([(name, np.int64) for name in _FIELDS.split()])
Headers = NDArray[Any]

_WHOLE, _OLD_FORMAT, _MALFORMED = range(3)
_ALL_ONES = 0xFFFFFFFF


@dataclass(frozen=True, slots=True)
class RawBatch:
    """One partition's bytes from one fetch, covering the offsets from `start` up to `end`."""

    origin: TopicPartition
    start: int
    end: int
    #: The leader epoch of the last batch, or -1.
    epoch: int
    data: Bytes
    #: The batches that hold committed records. The first may begin before `start`.
    headers: Headers

    @classmethod
    def empty(cls, origin: TopicPartition, start: int, end: int) -> "RawBatch":
        return cls(origin, start, end, -1, readonly(b""), np.empty(0, HEADER))

    def __len__(self) -> int:
        """How many records there are; a few too many if the first batch begins early."""
        return min(int(self.headers["records"].sum()), self.end - self.start)

    def since(self, start: int) -> "RawBatch":
        return replace(self, start=start, headers=self.headers[self.headers["last"] >= start])

    def until(self, end: int) -> "RawBatch":
        if end >= self.end:
            return self
        return replace(self, end=end, headers=self.headers[self.headers["base"] < end])


def read_batches(
    origin: TopicPartition, start: int, fetched: Any, aborted: Sequence[tuple[int, int]] = ()
) -> RawBatch:
    """Scan and check a fetch from `start`. `aborted` holds (producer id, first offset) pairs."""
    data = readonly(fetched)
    headers, state = scan_headers(data)
    if state == _OLD_FORMAT:
        data = readonly(upgrade(origin, fetched))
        headers, state = scan_headers(data)
    if state != _WHOLE:
        raise Fatal(f"{origin} holds a malformed batch at or after offset {start}")
    headers = headers[np.searchsorted(headers["last"], start) :]
    if not len(headers):
        return RawBatch.empty(origin, start, start)
    _verify(origin, data, headers)
    wanted = _committed(headers, np.array(aborted, np.int64).reshape(-1, 2))
    end, epoch = int(headers[-1]["last"]) + 1, int(headers[-1]["epoch"])
    return RawBatch(origin, start, end, epoch, data, headers if wanted.all() else headers[wanted])


def _verify(origin: TopicPartition, data: Bytes, headers: Headers) -> None:
    if crc32c(_chained(data, headers).data, _ALL_ONES) != _ALL_ONES:
        span = f"offsets {headers[0]['base']} to {headers[-1]['last']}"
        raise Transient(f"a batch of {origin}, {span}, fails its checksum")


@kernel
def _chained(data: Bytes, headers: Headers) -> Bytes:
    """The batches arranged so that one call checks them all, however small they are.

    A CRC starts with a register of ones, which is the same as one of zeros and a message whose
    first four bytes are inverted. Feeding it the inverse of its result clears it again. So the
    register is zero at the end if it was at the start and every checksum is right.
    """
    size = 0
    for header in headers:
        size += header["size"] - CHECKED_FROM + 4
    chain, at = np.empty(size, np.uint8), 0
    for header in headers:
        end = copy_bytes(
            chain, at, data, header["at"] + CHECKED_FROM, header["size"] - CHECKED_FROM
        )
        for byte in range(4):
            chain[at + byte] ^= 0xFF
            chain[end + byte] = ~header["crc"] >> 8 * byte & 0xFF
        at = end + 4
    return chain


@inlined
def _signed(data: Bytes, at: int, size: int) -> int:
    value = np.int64(np.int8(data[at]))
    for index in range(1, size):
        value = value << 8 | data[at + index]
    return value  # type: ignore[return-value]


@kernel
def scan_headers(data: Bytes) -> tuple[Headers, int]:
    """The headers of the whole batches. A fetch may end in the middle of one."""
    count = at = 0
    state = _WHOLE
    while at + 17 <= len(data):
        size = 12 + _signed(data, at + 8, 4)
        if at + size > len(data):
            break
        if data[at + 16] != 2 or size < HEADER_SIZE:
            state = _OLD_FORMAT if data[at + 16] < 2 and size > 17 else _MALFORMED
            break
        at += size
        count += 1
    headers = np.empty(count, HEADER)
    at = 0
    for index in range(count):
        header = headers[index]
        header["at"] = at
        header["base"] = _signed(data, at, 8)
        header["size"] = 12 + _signed(data, at + 8, 4)
        header["epoch"] = _signed(data, at + 12, 4)
        header["crc"] = _signed(data, at + 17, 4) & 0xFFFFFFFF
        header["attributes"] = _signed(data, at + 21, 2)
        header["last"] = header["base"] + _signed(data, at + 23, 4)
        header["base_time"] = _signed(data, at + 27, 8)
        header["max_time"] = _signed(data, at + 35, 8)
        header["producer"] = _signed(data, at + 43, 8)
        header["records"] = _signed(data, at + 57, 4)
        at += header["size"]
    return headers, state


def _committed(headers: Headers, aborted: Int64s) -> NDArray[np.bool_]:
    """Which batches hold records that a read-committed consumer sees."""
    wanted = (headers["attributes"] & CONTROL == 0) & (headers["records"] > 0)
    if len(aborted):
        _drop_aborted(headers, aborted, np.searchsorted(headers["last"], aborted[:, 1]), wanted)
    return wanted


@kernel
def _drop_aborted(
    headers: Headers, aborted: Int64s, firsts: Int64s, wanted: NDArray[np.bool_]
) -> None:
    """An aborted transaction runs from its first offset to its producer's next marker."""
    for transaction in range(len(aborted)):
        for index in range(firsts[transaction], len(headers)):
            header = headers[index]
            if header["producer"] == aborted[transaction, 0]:
                if header["attributes"] & CONTROL:
                    break
                if header["attributes"] & TRANSACTIONAL:
                    wanted[index] = False
