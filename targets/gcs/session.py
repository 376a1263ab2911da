"""The protocol of a resumable upload: chunks in order, and then the total. Its calls block."""

import base64
from collections.abc import Mapping
from contextlib import suppress

import requests
from crc32c import crc32c
from google.api_core import exceptions

from tailrace.targets.gcs.client import TIMEOUT, timeout_to_send

#: Every chunk but the last is a multiple of this.
CHUNK_UNIT = 256 << 10
INCOMPLETE = 308


class Damaged(Exception):
    """The store does not hold the bytes that it was sent."""


class Session:
    """A call that fails may be repeated: GCS ignores the bytes that it has already.

    It never asks how far the store has come, since emulators take that for the upload's end.
    """

    def __init__(self, http: requests.Session, secret_url: str) -> None:
        self._http = http
        self._url = secret_url
        self._size = 0
        self._checksum = 0
        #: What is left over of the last part.
        self._tail = b""

    def append(self, part: bytes) -> None:
        whole = len(part) - len(part) % CHUNK_UNIT
        checksum = crc32c(memoryview(part)[:whole], self._checksum)
        stored, end = self._size, self._size + whole
        while stored < end:
            response = self._put(part[stored - self._size : whole], stored, "*")
            before, stored = stored, _stored(response)
            if response.status_code != INCOMPLETE or not self._size <= stored <= end:
                raise Damaged
            if stored <= before:
                raise ConnectionError("the store kept none of a chunk")
            if stored == end:
                _check(response, checksum)
        self._size, self._checksum, self._tail = end, checksum, part[whole:]

    def finish(self) -> None:
        checksum = crc32c(self._tail, self._checksum)
        total = str(self._size + len(self._tail))
        response = self._put(
            self._tail, self._size, total, {"X-Goog-Hash": f"crc32c={_encode(checksum)}"}
        )
        if response.status_code == INCOMPLETE:
            raise ConnectionError("the store kept only some of the last chunk")
        _check(response, checksum)

    def cancel(self) -> None:
        self._http.delete(self._url, timeout=TIMEOUT, allow_redirects=False)

    def _put(
        self, chunk: bytes, start: int, total: str, headers: Mapping[str, str] = {}
    ) -> requests.Response:
        span = f"{start}-{start + len(chunk) - 1}" if chunk else "*"
        response = self._http.put(
            self._url,
            chunk,
            headers={"Content-Range": f"bytes {span}/{total}", **headers},
            timeout=timeout_to_send(len(chunk)),
            allow_redirects=False,
        )
        if response.status_code not in (200, 201, INCOMPLETE):
            raise exceptions.from_http_status(response.status_code, "", response=response)
        return response


def _stored(response: requests.Response) -> int:
    last = response.headers.get("Range", "").removeprefix("bytes=0-")
    return int(last) + 1 if last.isdecimal() else 0


def _check(response: requests.Response, checksum: int) -> None:
    """GCS tells its checksum at the end. An emulator that doubles a chunk tells it at once."""
    with suppress(ValueError, LookupError, TypeError):
        if response.json()["crc32c"] != _encode(checksum):
            raise Damaged


def _encode(checksum: int) -> str:
    return base64.b64encode(checksum.to_bytes(4)).decode()
