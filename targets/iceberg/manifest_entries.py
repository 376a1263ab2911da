"""One file's entry in a manifest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from pyiceberg.avro.decoder import new_decoder
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DEFAULT_BLOCK_SIZE, DataFileContent, ManifestEntryStatus

from tailrace.targets.iceberg import manifest_avro as avro
from tailrace.targets.iceberg.protocol import File, Metrics

#: The field id of a position delete's `file_path`.
DELETED_PATH = 2147483546
COUNTS = ("column_sizes", "value_counts", "null_value_counts", "nan_value_counts")
BOUNDS = ("lower_bounds", "upper_bounds")


class LiveFile(NamedTuple):
    """A data or delete file of a snapshot."""

    path: str
    content: DataFileContent
    #: PARQUET, ORC or AVRO.
    file_format: str
    spec_id: int
    #: As in `File`, and in the partition fields' current types.
    partition: tuple[bytes | None, ...]
    record_count: int
    file_size_in_bytes: int
    #: The snapshot that added it.
    snapshot_id: int
    #: The data sequence number. A position delete applies to files with at most its own.
    sequence_number: int
    file_sequence_number: int | None
    #: The one data file that a position-delete file names, if it is known to name only one.
    referenced_data_file: str | None
    #: The Avro of its fields from `column_sizes` to `sort_order_id`: far smaller than objects.
    details: bytes

    @property
    def metrics(self) -> Metrics:
        """Decoded at each use. A bound has the type that its column had when it was written."""
        return self._decoded()[0]

    @property
    def equality_ids(self) -> list[int]:
        """The columns that an equality delete compares."""
        return self._decoded()[1]

    def _decoded(self) -> tuple[Metrics, list[int]]:
        decoder = new_decoder(self.details)

        def items(read: Callable[[], Any]) -> list[Any]:
            if not decoder.read_int():
                return []
            found = [read() for _ in range(decoder.read_int())]
            decoder.read_int()
            return found

        number, data = decoder.read_int, decoder.read_bytes
        maps: dict[str, Any] = {name: dict(items(lambda: (number(), number()))) for name in COUNTS}
        maps |= {name: dict(items(lambda: (number(), data()))) for name in BOUNDS}
        if number():
            data()
        metrics = Metrics.model_construct(
            record_count=self.record_count,
            file_size_in_bytes=self.file_size_in_bytes,
            split_offsets=items(number),
            **maps,
        )
        return metrics, items(number)

    @classmethod
    def added(
        cls, file: File, kinds: Sequence[Any], snapshot_id: int, sequence: int, data_sequence: int
    ) -> Self:
        metrics = file.metrics
        return cls(
            file.path,
            DataFileContent(file.content),
            "PARQUET",
            file.spec_id,
            tuple(avro.widened(*each) for each in zip(kinds, file.partition, strict=True)),
            metrics.record_count,
            metrics.file_size_in_bytes,
            snapshot_id,
            data_sequence,
            sequence,
            file.referenced_data_file,
            _details(metrics, None, None, None),
        )

    @classmethod
    def read(cls, entry: Any, kinds: Sequence[Any], manifest: Any) -> Self:
        """From pyiceberg's record, with what it inherits from its manifest."""
        file = entry.data_file
        inherits = entry.status == ManifestEntryStatus.ADDED or not manifest.sequence_number
        inherited = manifest.sequence_number if inherits else None
        referenced = file[len(file) - 1]
        if file.content == DataFileContent.POSITION_DELETES and not referenced:
            lower = (file.lower_bounds or {}).get(DELETED_PATH)
            if lower and lower == (file.upper_bounds or {}).get(DELETED_PATH):
                referenced = lower.decode()
        return cls(
            file.file_path,
            DataFileContent(file.content),
            file.file_format.upper(),
            manifest.spec_id,
            tuple(
                None if (value := file.partition[at]) is None else to_bytes(kind, value)
                for at, kind in enumerate(kinds)
            ),
            file.record_count,
            file.file_size_in_bytes,
            _either(entry.snapshot_id, manifest.snapshot_id),
            _either(entry.sequence_number, manifest.sequence_number),
            _either(entry.file_sequence_number, inherited),
            referenced,
            _details(file, file.key_metadata, file.equality_ids, file.sort_order_id),
        )

    def encode(self, version: int, status: int, partition: bytes) -> bytes:
        if version == 1:
            head, block_size = avro.long(self.snapshot_id), avro.long(DEFAULT_BLOCK_SIZE)
        else:
            numbers = self.snapshot_id, self.sequence_number, self.file_sequence_number
            head = b"".join([avro.optional(avro.long, number) for number in numbers])
            head, block_size = head + avro.long(self.content.value), b""
        return b"".join(
            (
                avro.long(status),
                head,
                avro.string(self.path),
                avro.string(self.file_format),
                partition,
                avro.long(self.record_count),
                avro.long(self.file_size_in_bytes),
                block_size,
                self.details,
                avro.optional(avro.string, self.referenced_data_file),
            )
        )


def _either(own: Any, inherited: Any) -> Any:
    return inherited if own is None else own


def _details(
    metrics: Any, key: bytes | None, equality_ids: list[int] | None, sort_order: int | None
) -> bytes:
    return b"".join(
        (
            *(avro.by_column(avro.long, getattr(metrics, name)) for name in COUNTS),
            *(avro.by_column(avro.binary, getattr(metrics, name)) for name in BOUNDS),
            avro.optional(avro.binary, key),
            avro.longs(metrics.split_offsets),
            avro.longs(equality_ids),
            avro.optional(avro.long, sort_order),
        )
    )
