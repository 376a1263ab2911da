"""Lines as FileStreamSource makes records of them: strings, transformed and converted. No I/O."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.agents.parts import join, split
from tailrace.agents.pipeline import apply_transform
from tailrace.core.columns import Data, among, rows_by
from tailrace.core.errors import Rejected
from tailrace.core.headers import no_headers
from tailrace.core.parts import Part
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.schemas import Schema
from tailrace.core.sieve import Sieve
from tailrace.formats.json.strings import utf8
from tailrace.formats.publish.blocks import Block, Failed
from tailrace.formats.publish.encoder import Encoded
from tailrace.targets.publish.file_stream import Steps
from tailrace.targets.publish.settings import check_destination

_Stage = Callable[[Part], list[Part]]

_LINE = Schema("string", optional=False)


def encode_lines(steps: Steps, topic: str, block: Block) -> tuple[list[Encoded], list[Failed]]:
    """Raises `Unready`."""
    count, lines, failures = len(block.lines), block.lines, list(block.failures)
    times, rows = np.full(count, int(time.time() * 1000)), np.arange(count)
    columns = pa.nulls(count, pa.binary()), block.rows.field(0), no_headers(count)
    records = Records(TopicPartition(topic, 0), int(lines[0]), block.end, lines, times, *columns)
    groups = [(rows, Data(records.key))], [(rows, Data(records.value))]

    def sifted(stage: _Stage, part: Part) -> Iterator[Part]:
        sieve = Sieve(len(part))
        for some in filter(len, sieve):
            try:
                yield from filter(len, stage(part.take(some)))
            except Rejected as rejected:
                if bad := sieve.reject(rejected):
                    blamed = lines[part.rows[list(bad.rows)]].tolist()
                    failures.extend(map(Failed, blamed, bad.reasons))

    parts = list(split(records, rows, *groups, records.headers))
    transforms = (partial(apply_transform, step) for step in steps.transforms)
    stages: list[_Stage] = [_as_strings, *transforms, partial(_written, steps)]
    for stage in stages:
        parts = [after for part in parts for after in sifted(stage, part)]
    records = join(records, {"key": "bytes", "value": "bytes", "header": "bytes"}, parts)
    if records.places is None:
        return [Encoded(records)], failures
    topics = records.places.field(0).dictionary_encode()
    return [
        Encoded(replace(records.take(some), origin=TopicPartition(name, 0), places=None))
        for name, some in _by_topic(topics)
    ], failures


def _as_strings(part: Part) -> list[Part]:
    return [replace(part, value=Data(utf8(part.value.array, "not UTF-8 at byte {byte}"), _LINE))]


def _written(steps: Steps, part: Part) -> list[Part]:
    written = []
    for topic, some in _by_topic(part.topics):
        try:
            check_destination(topic)
        except ValueError:
            reason = "a transform routes it to an illegal or internal topic"
            raise Rejected(some.tolist(), reason) from None
        with among(some):
            own = part.take(some)
            key, value = steps.key(topic, own.key), steps.value(topic, own.value)
        written.append(replace(own, key=Data(key), value=Data(value)))
    return written


def _by_topic(topics: pa.DictionaryArray) -> Iterator[tuple[str, np.ndarray]]:
    for some in rows_by(topics.indices.to_numpy()):
        yield topics[int(some[0])].as_py(), some
