"""A connector's converters and transforms, run over a batch. No I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.agents.failures import Failure, Stage
from tailrace.agents.parts import TYPES, Groups, join, split, take
from tailrace.config.connector import Column
from tailrace.core import headers
from tailrace.core.columns import Data, Mixed, Rows, among
from tailrace.core.errors import Rejected
from tailrace.core.parts import Part
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.core.sieve import Sieve
from tailrace.formats.forms import to_bytes
from tailrace.formats.steps import Step
from tailrace.formats.typed.render import to_json

T = TypeVar("T")

STAGES: Mapping[Column, Stage] = {
    "key": "KEY_CONVERTER",
    "value": "VALUE_CONVERTER",
    "header": "HEADER_CONVERTER",
}
#: A step takes halves of a batch that would grow too large. Past this much, the rest must wait.
MAX_HALVES_BYTES = 16 << 20


@dataclass(frozen=True)
class Pipeline:
    connector_class: str
    #: For each column that the job, a transform or a predicate reads.
    converters: Mapping[Column, Step]
    transforms: Sequence[Step]
    #: For each column that the job reads: "bytes", "string", "json" or "typed".
    forms: Mapping[Column, str]

    @property
    def columns(self) -> set[Column]:
        """Those that must be fetched."""
        needs_headers = any(step.plugin.assemble for step in self.converters.values())
        return {*self.converters, "header"} if needs_headers else {*self.converters}

    def __call__(self, records: Records) -> tuple[Records, list[Failure]]:
        """The records as the job takes them, and those that were rejected. Raises `Unready`.

        The result may end before the batch does. The caller then comes back with the rest.
        """
        run = _Run(self, records)
        if (result := run.shortcut()) is not None:
            return result, []
        result = run.result()
        if run.end == records.end:
            return result, run.failures
        failures = (failure.before(run.end) for failure in run.failures)
        return result.between(result.start, run.end), [f for f in failures if len(f.offsets)]


class _Run:
    def __init__(self, pipeline: Pipeline, records: Records) -> None:
        self.failures: list[Failure] = []
        #: What lies from this offset on may be missing from the result.
        self.end = records.end
        self._halves_bytes = 0
        self._pipeline = pipeline
        self._records = records
        #: The rows that no converter has rejected so far.
        self._alive: Rows
        #: What came of converting whole columns, so that it is not done twice.
        self._tried: dict[Column, Mixed | Rejected] = {}

    def shortcut(self) -> Records | None:
        """The result, if no record is bad or transformed. Sorting rows into parts costs a tenth."""
        pipeline, records = self._pipeline, self._records
        if pipeline.transforms:
            return None
        columns = {}
        try:
            for column in ("key", "value"):
                columns[column] = self._whole_column(column)
            if step := pipeline.converters.get("header"):
                return replace(records, **columns, headers=self._read_headers(step, None))
        except Rejected:
            return None
        return replace(records, **columns, headers=headers.no_headers(len(records)))

    def _whole_column(self, column: Column) -> Any:
        if not (step := self._pipeline.converters.get(column)):
            return pa.nulls(len(self._records), pa.binary())
        try:
            mixed = self._tried[column] = self._read(column, step, None)
        except Rejected as rejected:
            self._tried[column] = rejected
            raise
        if (form := self._pipeline.forms[column]) == "typed":
            return mixed
        # Several groups may each be small, and too large together.
        if len(mixed.groups) != 1:
            raise Rejected([], "its schemas differ")
        return _as(TYPES[form], mixed.groups[0][1])

    def result(self) -> Records:
        pipeline, self._alive = self._pipeline, np.arange(len(self._records))
        converted = self._groups("key"), self._groups("value"), self._headers()
        parts = list(split(self._records, self._alive, *converted))
        for step in pipeline.transforms:
            parts = [after for part in parts for after in self._transform(step, part)]
        name = pipeline.connector_class
        shaped = (self._sift_part(part, self._shape, "TASK_PUT", name, "") for part in parts)
        return join(self._records, pipeline.forms, [part for pieces in shaped for part in pieces])

    def _sift(
        self, rows: Rows, attempt: Callable[[Rows], T], stage: Stage, class_name: str, label: str
    ) -> Iterator[tuple[Rows, T]]:
        """Try some rows of the batch, by their places in `rows`, and note those that fail."""
        sieve, is_later_piece = Sieve(len(rows)), False
        offsets = self._records.offsets[rows]
        for places in filter(len, sieve):
            offset = int(offsets[places[0]])
            if self._halves_bytes > MAX_HALVES_BYTES and is_later_piece:
                self.end = min(self.end, offset)
            if offset >= self.end:
                return
            try:
                result = attempt(places)
            except Rejected as rejected:
                if bad := sieve.reject(rejected):
                    self.failures.append(Failure.of(bad, offsets, stage, class_name, label))
            else:
                is_later_piece = True
                self._halves_bytes += _size(result) if sieve.next_row is not None else 0
                yield rows[places], result

    def _convert(self, column: Column, convert: Callable[..., T]) -> list[tuple[Rows, T]]:
        step, alive = self._pipeline.converters[column], self._alive
        passed = list(
            self._sift(
                alive,
                lambda places: convert(step, alive[places]),
                STAGES[column],
                step.class_name,
                step.label,
            )
        )
        self._alive = np.concatenate([alive[:0], *(rows for rows, _ in passed)])
        return passed

    def _groups(self, column: Column) -> Groups:
        if column not in self._pipeline.converters:
            return [(self._alive, Data(pa.nulls(len(self._alive), pa.binary())))]
        passed = self._convert(column, partial(self._read, column))
        return [(rows[some], data) for rows, mixed in passed for some, data in mixed.groups]

    def _read(self, column: Column, step: Step, rows: Rows | None) -> Mixed:
        tried = self._tried.pop(column, None)
        if tried is not None and rows is not None and len(rows) == len(self._records):
            if isinstance(tried, Rejected):
                # A copy: raising it again would tie it and the batch into a cycle with this frame.
                raise tried.among(rows)
            return tried
        values = take(getattr(self._records, column), rows)
        if step.plugin.assemble:
            values = step.plugin.assemble(column, values, take(self._records.headers, rows))
        return _converted(step, values)

    def _headers(self) -> pa.Array:
        if "header" not in self._pipeline.converters:
            return headers.no_headers(len(self._alive))
        passed = [converted for _, converted in self._convert("header", self._read_headers)]
        return (
            passed[0] if len(passed) == 1 else pa.concat_arrays(passed or [headers.no_headers(0)])
        )

    def _read_headers(self, step: Step, rows: Rows | None) -> pa.Array:
        bounds, names, values = headers.opened(take(self._records.headers, rows))
        kind = TYPES[step.plugin.produces]
        with among(headers.owners(bounds)):
            converted = _converted(step, values) if len(values) else Mixed([])
            return headers.closed(bounds, names, converted.join(kind, partial(_as, kind)))

    def _transform(self, step: Step, part: Part) -> Iterator[Part]:
        apply = partial(apply_transform, step)
        return self._sift_part(part, apply, "TRANSFORMATION", step.class_name, step.label)

    def _sift_part(
        self, part: Part, apply: Callable[[Part], Sequence[Part]], *blame: Any
    ) -> Iterator[Part]:
        for _, results in self._sift(part.rows, lambda some: apply(part.take(some)), *blame):
            yield from filter(len, results)

    def _shape(self, part: Part) -> list[Part]:
        for column, form in self._pipeline.forms.items():
            if column != "header" and form != "typed":
                try:
                    shaped: Any = {column: Data(_as(TYPES[form], getattr(part, column)))}
                except Rejected as rejected:
                    reasons = [f"{column}: {text}" for text in rejected.reasons or [str(rejected)]]
                    raise Rejected(rejected.rows, reasons) from None
                part = replace(part, **shaped)
        return [part]


def apply_transform(step: Step, part: Part) -> list[Part]:
    if step.predicate is None:
        return _listed(step.plugin.apply(step.settings, part))
    holds = np.asarray(step.predicate.plugin.test(step.predicate.settings, part), np.bool_)
    chosen = np.flatnonzero(holds != step.negate)
    if not len(chosen):
        return [part]
    with among(chosen):
        results = _listed(step.plugin.apply(step.settings, part.take(chosen)))
    others = np.flatnonzero(holds == step.negate)
    return [*results, part.take(others)] if len(others) else results


def _size(result: Any) -> int:
    if isinstance(result, list):
        return sum(part.key.array.nbytes + part.value.array.nbytes for part in result)
    return int(result.nbytes)


def _listed(result: Part | Sequence[Part]) -> list[Part]:
    return [result] if isinstance(result, Part) else list(result)


def _converted(step: Step, values: pa.Array) -> Mixed:
    converted = step.plugin.convert(step.settings, values)
    return converted if isinstance(converted, Mixed) else Mixed.of(Data(converted))


def _as(kind: pa.DataType, data: Data) -> pa.Array:
    if kind == JSON:
        return to_json(data)
    return data.array if kind == pa.string() else to_bytes(data)
