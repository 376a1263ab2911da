"""Reading YTsaurus's sorted tables back, in pages by key."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tailrace.targets.transfer.held_shelf import from_plain
from tailrace.targets.transfer.holding import Holder
from tailrace.targets.transfer.readback import PAGE_BYTES
from tailrace.targets.transfer.threaded import Stored
from tailrace.targets.ytsaurus.database import Ytsaurus, stored_of, translated
from tailrace.targets.ytsaurus.driver import make_request, yson
from tailrace.targets.ytsaurus.types import is_unsigned

FIRST_ROWS, MOST_ROWS = 8, 20_000


class YtsaurusReading(Ytsaurus):
    def find(self, name: str) -> Stored | None:
        path = f"{self._directory}/{name}"
        with translated(f"describing {path}"):
            if not self._client.exists(path):
                return None
            return stored_of(path, self._client.get(f"{path}/@schema"))

    def pages(self, table: Stored, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        with translated(f"reading {table.path}"):
            schema = self._client.get(f"{table.path}/@schema")
            key = {str(c["name"]): c["type"] for c in schema if "sort_order" in c}
            order = ", ".join(f"[{name}]" for name in key)
            places = ", ".join(f"{{k{number}}}" for number in range(len(key)))
            after: dict[str, Any] = {}
            where, limit = "", FIRST_ROWS
            while True:
                query = f"* FROM [{table.path}]{where} ORDER BY {order} LIMIT {limit}"
                options = {"query": query, "placeholder_values": after, "output_format": "yson"}
                answer = make_request("select_rows", options, client=self._client)
                # With no encoding, names and texts stay bytes.
                rows = [
                    *yson.loads(
                        answer, "list_fragment", always_create_attributes=False, encoding=None
                    )
                ]
                yield [_values([r.get(n.encode()) for r in rows], table.holders[n]) for n in names]
                if len(rows) < limit:
                    return
                where = f" WHERE ({order}) > ({places})"
                last = (_typed(rows[-1].get(name.encode()), kind) for name, kind in key.items())
                after = {f"k{number}": value for number, value in enumerate(last)}
                limit = max(1, min(4 * limit, MOST_ROWS, limit * PAGE_BYTES // len(answer)))


def _typed(value: Any, kind: str) -> Any:
    return yson.YsonUint64(value) if is_unsigned(kind) and value is not None else value


def _values(values: list[Any], holder: Holder) -> pa.Array:
    if holder.name == "any":
        values = [None if value is None else json.dumps(_decoded(value)) for value in values]
    return from_plain(values, holder)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {_decoded(name): _decoded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_decoded, value)]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
