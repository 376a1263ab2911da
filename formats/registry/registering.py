"""Registering Avro schemas, and writing values in Confluent's framing."""

import json
from functools import partial
from urllib.parse import quote

import aiohttp
import numpy as np
import pyarrow as pa
from pydantic import BaseModel, TypeAdapter

from tailrace.core.columns import Data
from tailrace.core.errors import Fatal, Transient, Unready
from tailrace.core.kernels import column_of, readonly
from tailrace.formats.files.avro_schema import SchemaOptions, to_avro
from tailrace.formats.files.avro_values import Piece, Text, encode
from tailrace.formats.json.strings import offsets_of
from tailrace.formats.registry.connection import Connection, Registry
from tailrace.formats.registry.settings import RegistrySettings
from tailrace.formats.typed.nesting import valid_rows

_REFUSALS = {
    409: "it is not compatible with the subject's earlier schemas",
    422: "the registry finds it invalid, or is read-only",
}


class _Id(BaseModel):
    id: int


class _Posting:
    """A session whose one kind of request is to post a schema."""

    def __init__(self, session: aiohttp.ClientSession, schema: str) -> None:
        self.get = partial(session.post, json={"schema": schema})


class AvroWriter:
    def __init__(self, settings: RegistrySettings, options: SchemaOptions) -> None:
        self._registry = Registry(settings._access())
        self._options = options
        self._ids: dict[tuple[str, str], int] = {}

    def write(self, subject: str, data: Data) -> pa.Array:
        """Nulls stay null. Raises `Rejected`, or `Unready` until the schema is registered."""
        definition, layout = to_avro(data.schema, self._options)
        text, valid = json.dumps(definition, separators=(",", ":")), valid_rows(data.array)
        if not valid.any():
            return pa.nulls(len(data), pa.binary())
        pieces = layout.pieces(data.array, valid)
        if definition == "bytes":  # Confluent's serializers write these with no length in front.
            pieces = [Text().pieces(data.array, valid)[0]._replace(numbers=np.empty(0, np.int64))]
        if (number := self._ids.get((subject, text))) is None:
            raise Unready(partial(self._register, subject, text))
        frames = readonly((b"\0" + number.to_bytes(4)) * len(data))
        frame = Piece(valid, data=frames, bounds=np.arange(len(data) + 1) * 5)
        out, bounds = encode([frame, *pieces], len(data))
        return column_of(pa.binary(), out, offsets_of(np.diff(bounds)), valid)

    async def _register(self, subject: str, text: str) -> None:
        """One that is there already is only looked up, which needs no right to write."""
        path = f"subjects/{quote(subject, safe='')}"
        async with self._registry.connect() as reading:
            posting = Connection(self._registry, _Posting(reading._session, text))  # type: ignore[arg-type]
            try:
                found = await posting.get(path, TypeAdapter(_Id), codes=range(40400, 40500))
                found = found or await posting.get(f"{path}/versions", TypeAdapter(_Id))
            except Transient as error:
                doing = f"cannot register the schema of {subject}"
                for status, reason in _REFUSALS.items():
                    if f" answered {status}" in str(error):
                        raise Fatal(f"{doing}: {reason}") from None
                raise Transient(f"{doing}: {error}") from None
        assert found
        self._ids[subject, text] = found.id
