"""What takes up a log's offsets, going by batch headers alone."""

from typing import NamedTuple

import numpy as np

from tailrace.core.kernels import Int64s
from tailrace.wire.batches import CONTROL, TRANSACTIONAL, RawBatch, scan_headers


class Layout(NamedTuple):
    #: A row for each batch: its first offset, the one after its last, whether it holds committed
    #: records (else it is a marker, or aborted), and its producer's id, or -1 outside transactions.
    spans: Int64s
    #: Offsets before this one that no span covers were removed by a cleaner or by retention.
    end: int


def layout_of(raw: RawBatch) -> Layout:
    """A cleaned batch keeps its span. An emptied one no longer tells whether it was committed."""
    headers, _ = scan_headers(raw.data)
    is_telling = (headers["records"] > 0) | (headers["attributes"] & CONTROL != 0)
    headers = headers[is_telling & (headers["last"] >= raw.start) & (headers["base"] < raw.end)]
    is_data = np.isin(headers["base"], raw.headers["base"])
    producers = np.where(headers["attributes"] & TRANSACTIONAL, headers["producer"], -1)
    spans = np.column_stack((headers["base"], headers["last"] + 1, is_data, producers))
    return Layout(spans, raw.end)
