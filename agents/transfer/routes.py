"""Parsing records, and giving each of their tables its name in the target."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import rows_by
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.parsers.base import table_of
from tailrace.formats.parsers.line_parser import LineParser
from tailrace.formats.parsers.splitting import most_lines
from tailrace.targets.transfer.settings import TransferSettings


class Routes:
    def __init__(self, settings: TransferSettings) -> None:
        self._settings = settings
        self._parser = settings.make_parser()

    def parse(self, records: Records, suffix: str = "") -> list[Changes]:
        """`suffix` is added to the tables' names. Raises `Unready`."""
        return [
            self._renamed(changes, table_of(share.origin.topic), table_of(topic), suffix)
            for topic, share in self._shares(records)
            for changes in self._parser(share)
        ]

    def cells_in(self, records: Records) -> int:
        """At most how many values the parser makes that the records' size does not account for."""
        if not isinstance(self._parser, LineParser):
            return 0
        return most_lines(records.value) * len(self._parser.fields)

    def _shares(self, records: Records) -> Iterator[tuple[str, Records]]:
        """The records under each topic that names tables, with their true origin and no places.

        The origin is in a row's key. Were it the routed topic, rows of two topics could share one.
        """
        if not len(records):
            return
        places, plain = records.places, replace(records, places=None)
        is_replay = records.origin.topic == self._settings.replayed_topic
        # Debezium's records name their own tables, whose order a split would upset.
        if places is None or (self._settings.parser == "debezium" and not is_replay):
            yield records.origin.topic, plain
            return
        labels = pc.dictionary_encode(places.field("topic")).indices.to_numpy().astype(np.int64)
        if is_replay:
            labels = labels << 32 | places.field("partition").to_numpy()
        for rows in rows_by(labels):
            place, share = places[int(rows[0])].as_py(), plain.take(rows)
            # After a transform, a letter's place may not be where it came from.
            if is_replay and not self._settings.transforms:
                origin = TopicPartition(place["topic"], place["partition"])
                offsets = places.field("offset").to_numpy()[rows]
                start, end = int(offsets.min()), int(offsets.max()) + 1
                share = replace(share, origin=origin, offsets=offsets, start=start, end=end)
            yield place["topic"], share

    def _renamed(self, changes: Changes, source: str, routed: str, suffix: str) -> Changes:
        def renamed(table: Table, ending: str) -> Table:
            name = table.name.removesuffix(ending)
            if name == source and not table.namespace:
                name = routed
            namespace, name = self._settings.table_for(table.namespace, name)
            return replace(table, namespace=namespace, name=name + suffix + ending)

        table, fallback = changes.table, changes.fallback
        return replace(
            changes,
            table=renamed(table, "" if fallback else self._ending(table)),
            fallback=fallback and renamed(fallback, self._ending(fallback)),
        )

    def _ending(self, table: Table) -> str:
        """What sets the name of a table of bad rows apart. It outlasts any renaming."""
        endings = ("_unparsed", self._settings.parser_dlq_suffix)
        return next(filter(table.name.endswith, endings), "")
