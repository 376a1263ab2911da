"""A connector's lag, as its API shows it."""

import asyncio
from contextlib import ExitStack

from tailrace.agents.lag_meter import Lag, Meter
from tailrace.core.errors import TailraceError, Transient
from tailrace.service.connectors import Conflict, Connectors, NotFound
from tailrace.service.status import Json

#: The most that one request fetches to find records' ages. It holds 2 MiB a broker at a time.
FETCH_BYTES = 256 << 20


async def connector_lag(connectors: Connectors, name: str, topic: str | None) -> Json:
    plan = await connectors.plan(name)
    if not plan.connector.has_job:
        raise Conflict(f"Connector {name} reads no partitions, and so has no lag")
    link = await asyncio.to_thread(plan.connector.link, plan.settings, plan.worker)
    with ExitStack() as stack:
        try:
            lags = await Meter(plan.settings, plan.worker, link, stack).take(FETCH_BYTES, topic)
        except TailraceError as error:
            raise Transient(f"The lag of {name} is not known: {error}") from None
    if topic is not None and not lags:
        raise NotFound(f"Connector {name} reads no topic {topic}")
    return {"name": name, "partitions": [_row(lag) for lag in lags]}


def _row(lag: Lag) -> Json:
    return {
        **lag.origin._asdict(),
        "position": lag.position,
        "end": lag.end,
        "records": lag.records,
        "seconds": None if lag.seconds is None else round(lag.seconds, 3),
        **lag.retention_fields(),
        "lost": lag.lost,
        "note": "; ".join(lag.notes) or None,
    }
