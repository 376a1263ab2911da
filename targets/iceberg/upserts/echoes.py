"""Finding the tombstones that only repeat a delete event, as Debezium's do. No I/O.

They need no table and no readable key. Any other tombstone may be the only sign of its delete.
"""

import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Mixed
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records
from tailrace.formats.typed.render import to_json
from tailrace.formats.typed.table_values import has_value
from tailrace.targets.iceberg.partitions import grouped
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upserts.tombstones import flags

log = logging.getLogger(__name__)

#: How many delete events of a partition may await their tombstones in a later batch.
MAX_AWAITED = 100
_NONE = pa.array([], pa.string())


class Echoes:
    def __init__(
        self, settings: IcebergSettings, positions: Mapping[TopicPartition, Position]
    ) -> None:
        self._settings = settings
        self._resumed_at = {
            origin: position.offset
            for origin, position in positions.items()
            if settings.cdc_field and position.offset and origin.topic != settings.replayed_topic
        }
        #: The keys whose last record is a delete event.
        self.awaited: dict[TopicPartition, pa.Array] = {}

    def find(self, records: Records, is_event: Flags) -> tuple[Flags, pa.Array]:
        """The records that follow a delete event of their key, and `awaited` after the batch."""
        awaited = self.awaited.get(records.origin, _NONE)
        if not len(awaited) and not is_event.any():
            return np.zeros(len(records), np.bool_), awaited
        keys = pa.concat_arrays([awaited, _texts(records.key)])
        is_event = np.concatenate([np.ones(len(awaited), np.bool_), is_event])
        order, bounds = grouped([keys])
        follows = np.zeros(len(keys), np.bool_)
        follows[order[1:]] = is_event[order[:-1]]
        follows[order[bounds[:-1]]] = False
        lasts = order[bounds[1:] - 1]
        return follows[len(awaited) :], keys.take(np.sort(lasts[is_event[lasts]])[-MAX_AWAITED:])

    def excuse(self, records: Records, rejected: Rejected) -> bool:
        """Take a bad tombstone for an echo if it is the first record: its event is unseen."""
        origin = records.origin
        if 0 not in rejected.rows or records.offsets[0] != self._resumed_at.get(origin):
            return False
        if flags(records.value[:1], has_value)[0]:
            return False
        log.warning(
            "Connector %s resumed at a tombstone, offset %d of %s, and takes it to repeat a delete "
            "event before it. Otherwise its row stays: %s",
            self._settings.name,
            self._resumed_at.pop(origin),
            origin,
            rejected.reason,
        )
        self.awaited[origin] = _texts(records.key[:1])
        return True


def _texts(keys: Mixed) -> pa.Array:
    return keys.join(pa.string(), lambda data: to_json(data).storage)
