"""Which tables each record goes to."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Rows, among
from tailrace.core.errors import Rejected
from tailrace.core.records import Records
from tailrace.formats.json.faults import Faults
from tailrace.formats.typed.table import field_text
from tailrace.formats.typed.table_values import has_value
from tailrace.targets.iceberg.partitions import grouped
from tailrace.targets.iceberg.routing_settings import RoutingSettings

Routes = dict[str, Rows]

MAX_KNOWN_ROUTES, MAX_KNOWN_LENGTH = 4096, 255


class Router:
    """Goes by the topic that transforms have given a record. Offsets are no concern of it."""

    def __init__(self, settings: RoutingSettings) -> None:
        self._settings = settings
        self._known: dict[tuple[str, str | None], tuple[str, ...]] = {}

    def route(self, records: Records) -> Routes:
        """Each table's rows, ascending. Tombstones go nowhere; any other such row is `Rejected`."""
        is_live = np.zeros(len(records.value), np.bool_)
        for rows, data in records.value.groups:
            is_live[rows] = has_value(data)
        return self.route_rows(records, np.flatnonzero(is_live))

    def route_rows(self, records: Records, rows: Rows) -> Routes:
        if not len(rows):
            return {}
        settings, keys = self._settings, {}
        if settings.routes_by_topic and records.places is not None:
            keys["topic"] = records.places.field("topic").take(rows)
        if settings.route_field:
            with among(rows):
                keys["value"] = field_text(
                    records.value.take(rows), settings.route_field.split(".")
                )
        if not keys:
            return dict.fromkeys(self._tables(records.origin.topic, None, rows), rows)
        order, bounds = grouped(list(keys.values()))
        firsts, rows = pa.table(keys).take(order[bounds[:-1]]).to_pylist(), rows[order]
        routes, faults = defaultdict(list), Faults()
        for first, (start, end) in zip(firsts, pairwise(bounds.tolist()), strict=True):
            topic, some = first.get("topic", records.origin.topic), rows[start:end]
            with faults:
                for table in self._tables(topic, first.get("value"), some):
                    routes[table].append(some)
        faults.check()
        return {
            table: parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
            for table, parts in routes.items()
        }

    def _tables(self, topic: str, value: str | None, rows: Rows) -> tuple[str, ...]:
        if tables := self._known.get((topic, value)):
            return tables
        try:
            tables = self._settings.tables_for(topic, value)
        except ValueError as error:
            raise Rejected(rows.tolist(), str(error)) from None
        if len(self._known) >= MAX_KNOWN_ROUTES:
            self._known.clear()
        if len(topic) + len(value or "") <= MAX_KNOWN_LENGTH:
            self._known[topic, value] = tables
        return tables
