"""Which tables each record goes to."""

import re
from collections import defaultdict

import numpy as np

from tailrace.core.columns import Mixed, Rows
from tailrace.core.errors import Rejected
from tailrace.formats.json.faults import Faults
from tailrace.formats.typed.table import field_text
from tailrace.formats.typed.table_values import has_value
from tailrace.targets.iceberg.partitions import grouped
from tailrace.targets.iceberg.settings import TABLE_NAME, TABLE_NAME_RULE, IcebergSettings

Routes = dict[str, Rows]


def route(settings: IcebergSettings, values: Mixed) -> Routes:
    """Each table's rows, ascending. Tombstones go nowhere; any other such row is `Rejected`."""
    is_live = np.zeros(len(values), np.bool_)
    for rows, data in values.groups:
        is_live[rows] = has_value(data)
    live = np.flatnonzero(is_live)
    if not len(live):
        return {}
    if not settings.route_field:
        return dict.fromkeys(settings.tables, live)
    keys = field_text(values, settings.route_field.split(".")).take(live)
    routes, faults = defaultdict(list), Faults()
    order, bounds = grouped([keys])
    for group in np.split(order, bounds[1:-1]):
        rows = live[group]
        with faults:
            for table in _tables(settings, keys[group[0]].as_py(), rows):
                routes[table].append(rows)
    faults.check()
    return {
        table: parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
        for table, parts in routes.items()
    }


def _tables(settings: IcebergSettings, value: str | None, rows: Rows) -> set[str]:
    if value is None:
        problem = "is missing or null"
    elif settings.dynamic:
        if TABLE_NAME.fullmatch(value.lower()):
            return {value.lower()}
        problem = f"is not {TABLE_NAME_RULE}"
    else:
        if tables := {
            table
            for table in settings.tables
            if (regex := settings.route_regex(table)) and re.fullmatch(regex, value)
        }:
            return tables
        problem = "matches no table's route-regex"
    raise Rejected(rows.tolist(), f"its route field, {settings.route_field}, {problem}")
