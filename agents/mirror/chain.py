"""The pipeline as a mirror runs it: from bytes to bytes, under the policy's name. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.agents.failures import Failure
from tailrace.agents.parts import take
from tailrace.agents.pipeline import Pipeline
from tailrace.config.connector import INTERNAL_PREFIX, Column
from tailrace.config.keys import Settings
from tailrace.config.topics import check_topic
from tailrace.core.columns import Data, rows_by
from tailrace.core.parts import Part
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.schemas import DECIMAL
from tailrace.formats.converters.json import SCHEMALESS_JSON
from tailrace.formats.converters.plain import BYTES, STRING
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.syntax import compact
from tailrace.formats.json.values import Values
from tailrace.formats.steps import Step
from tailrace.formats.transforms import Transform
from tailrace.formats.typed.render import to_json

_READERS = {"bytes": BYTES, "string": STRING, "json": SCHEMALESS_JSON}
_FIELDS: Mapping[Column, str] = {"key": "key", "value": "value", "header": "headers"}


@dataclass(frozen=True)
class Chain(Pipeline):
    """One topic's transforms. Its results have `places` unless they all stay under `topic`."""

    topic: str

    @classmethod
    def of(cls, topic: str, steps: Sequence[Step], formats: Mapping[Column, str]) -> Self:
        predicates = [step.predicate for step in steps if step.predicate]
        read = {column for step in (*steps, *predicates) for column in step.plugin.reads}
        written = {column for step in steps for column in step.plugin.writes}
        converters = {column: _reader(column, formats[column]) for column in read | written}
        outputs = {column: formats[column] for column in written - {"header"}}
        writer = Step("after the transforms", "mirror", Transform(Settings, _write), outputs)
        return cls("mirror", converters, [*steps, writer], dict.fromkeys(written, "bytes"), topic)

    @property
    def columns(self) -> set[Column]:
        return set(_FIELDS)

    def __call__(self, records: Records) -> tuple[Records, list[Failure]]:
        shown = records.origin._replace(topic=self.topic)
        result, failures = super().__call__(replace(records, origin=shown))
        kept, columns = records.offsets.searchsorted(result.offsets), {}
        for column, name in _FIELDS.items():
            if column not in self.forms:
                columns[name] = take(getattr(records, name), kept)
            elif self.converters[column].plugin is SCHEMALESS_JSON:
                before = take(getattr(records, name), kept)
                columns[name] = _as_fetched(getattr(result, name), before)
        return replace(result, origin=records.origin, **columns), failures

    def share_out(self, result: Records) -> dict[TopicPartition, Records]:
        """A result's records, by the partition that they go to."""
        if not len(result):
            return {}
        if result.places is None:
            return {result.origin._replace(topic=self.topic): result}
        topics, partitions, _ = result.places.flatten()
        topics, partitions = topics.dictionary_encode(), partitions.to_numpy()
        labels = topics.indices.to_numpy().astype(np.int64) << 32 | partitions
        result = replace(result, places=None)
        return {
            TopicPartition(topics[rows[0]].as_py(), int(partitions[rows[0]])): result.take(rows)
            for rows in rows_by(labels)
        }


def are_same(result: Records, fetched: Records) -> bool:
    return (
        np.array_equal(result.offsets, fetched.offsets)
        and np.array_equal(result.timestamps, fetched.timestamps)
        and all(getattr(result, name).equals(getattr(fetched, name)) for name in _FIELDS.values())
    )


def _reader(column: Column, name: str) -> Step:
    return Step(column, name, _READERS[name], _READERS[name].settings.parse({})[0])


def _write(formats: Mapping[Column, str], part: Part) -> Part:
    is_barred = np.array([not _is_allowed(name) for name in part.topics.dictionary.to_pylist()])
    refuse(is_barred[part.topics.indices.to_numpy()], "its topic's name is illegal or internal")
    refuse(part.partitions < 0, "its partition is negative")
    written: dict[str, Any] = {
        column: Data(_as_bytes(getattr(part, column), form)) for column, form in formats.items()
    }
    return replace(part, **written)


def _is_allowed(topic: str) -> bool:
    try:
        return not (check_topic(topic).startswith("__") or INTERNAL_PREFIX in topic)
    except ValueError:
        return False


def _as_bytes(data: Data, form: str) -> pa.Array:
    """What was read as JSON is written as JSON. Elsewhere a string needs no quotes."""
    schema = data.schema
    if form != "json" and schema.type in ("bytes", "string") and schema.name != DECIMAL:
        return data.array.view(pa.binary())
    text = to_json(data)
    return (text.storage if form == "json" else Values.of(text).text("a string")).view(pa.binary())


def _as_fetched(written: pa.Array, fetched: pa.Array) -> pa.Array:
    """Give back to unchanged JSON the spaces that reading took, and keep a blank from turning
    into a tombstone."""
    read = compact(fetched)[0].storage.view(pa.binary())
    both_null = pc.and_(written.is_null(), read.is_null())
    return pc.if_else(pc.coalesce(pc.equal(written, read), both_null), fetched, written)
