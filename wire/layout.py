"""What takes up a log's offsets, going by batch headers alone."""

from typing import NamedTuple

import numpy as np

from tailrace.core.kernels import Int64s
from tailrace.wire.batches import CONTROL, TRANSACTIONAL, RawBatch, scan_headers

#: Where a batch's header has its first sequence number, which wraps around at `SEQUENCES`.
SEQUENCE_BYTES, SEQUENCES = np.arange(53, 57), 2**31


class Layout(NamedTuple):
    #: A row for each batch: its first offset, the one after its last, whether it holds committed
    #: records (else it is a marker, or aborted), its producer's id, or -1 outside transactions,
    #: and the sequence number of its first offset.
    spans: Int64s
    #: Offsets before this one that no span covers were removed by a cleaner or by retention.
    end: int


def layout_of(raw: RawBatch) -> Layout:
    """A cleaned batch keeps its span and number. An emptied one may have been aborted."""
    headers, _ = scan_headers(raw.data)
    is_telling = (headers["records"] > 0) | (headers["attributes"] & CONTROL != 0)
    headers = headers[is_telling & (headers["last"] >= raw.start) & (headers["base"] < raw.end)]
    is_data = np.isin(headers["base"], raw.headers["base"])
    producers = np.where(headers["attributes"] & TRANSACTIONAL, headers["producer"], -1)
    sequences = raw.data[headers["at"][:, None] + SEQUENCE_BYTES].view(">i4")
    spans = np.column_stack((headers["base"], headers["last"] + 1, is_data, producers, sequences))
    return Layout(spans, raw.end)
