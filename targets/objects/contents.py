"""The keys of Aiven's sinks for what files hold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from tailrace.config.connector import Column
from tailrace.config.keys import AnyCase, CommaSeparated, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.compression import CODECS, SALTED_GZIP, Codec, CodecName
from tailrace.formats.files import backup
from tailrace.formats.files.avro import AIVEN_ROW_NAME, AvroFiles
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.table import Table
from tailrace.formats.files.text import TextFiles
from tailrace.formats.lines import Csv, Field, JsonArray, JsonLines
from tailrace.formats.typed.logical import INSTANT_UNIT_KEY
from tailrace.targets.objects.avro import AVRO_KEYS, AvroFileSettings
from tailrace.targets.objects.backup import check_lossless
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.parquet import PARQUET_KEYS, ParquetFileSettings

OutputType = Annotated[Literal["csv", "json", "jsonl", "parquet", "avro", "backup"], AnyCase]


class ContentSettings(ArchiveSettings, ParquetFileSettings, AvroFileSettings):
    output_type: OutputType = key(
        "format.output.type", "csv", "csv, json, jsonl, parquet, avro or backup.", shapes=True
    )
    listed_fields: Annotated[tuple[Annotated[Field, AnyCase], ...], CommaSeparated] = key(
        "format.output.fields",
        (),
        "Any of key, value, offset, timestamp and headers. Default: value.",
        shapes=True,
        formerly="output_fields",
    )
    value_encoding: Annotated[Literal["base64", "none"], AnyCase] = key(
        "format.output.fields.value.encoding", "base64", "How csv holds values.", shapes=True
    )
    envelope: bool = key(
        "format.output.envelope", True, "If false, a record is its one field.", shapes=True
    )
    compression: Annotated[CodecName, AnyCase] | None = key(
        "file.compression.type",
        None,
        "none, gzip, snappy or zstd. Default: gzip on S3, with no suffix on the default name. "
        "Parquet is uncompressed unless it is set.",
        shapes=True,
        formerly="output_compression",
    )

    default_compression: ClassVar[CodecName] = "none"

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        given = (name.strip() for name, value in config.items() if value.strip())
        return settings, notes | {name: why for name in given if (why := settings._unused(name))}

    def _unused(self, name: str) -> str | None:
        """Why a key does not apply to this type of file."""
        kind = self.output_type
        if name == INSTANT_UNIT_KEY and kind == "parquet":
            return None
        if (
            (name.startswith(PARQUET_KEYS) and kind != "parquet")
            or (name in AVRO_KEYS and kind != "avro")
            or (name == "format.output.fields.value.encoding" and kind != "csv")
            or (name == "format.output.envelope" and kind in ("csv", "backup"))
        ):
            return f"it does not apply to {kind} files"
        if name.endswith(".zstd.level") and self.compression != "zstd":
            return "file.compression.type is not zstd"
        return None

    @model_validator(mode="after")
    def _check_envelope(self) -> Self:
        if not (self.envelope or self.output_type in ("csv", "backup") or len(self.fields) == 1):
            problem = "false needs exactly one field in format.output.fields"
            raise InvalidConfig({"format.output.envelope": problem})
        return self

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.listed_fields or ("value",)

    @property
    def codec(self) -> Codec:
        name = self.compression or self.default_compression
        return SALTED_GZIP if name == "gzip" and self.needs_salt else CODECS[name]

    @property
    def needs_salt(self) -> bool:
        """Whether the files of equal records should differ, where their format has room for it."""
        return False

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        if self.output_type == "backup":
            check_lossless(self, self.listed_fields)

    def file_format(self) -> FileFormat:
        if self.output_type == "backup":
            return backup.BackupFiles(self.compression or "zstd")
        if self.output_type == "parquet":
            table = Table(self.fields, self.envelope)
            files = self.parquet_files(table, self.compression or "none", self.instant_unit)
            return replace(files, is_salted=self.needs_salt)
        if self.output_type == "avro":
            table = Table(self.fields, self.envelope, AIVEN_ROW_NAME)
            return AvroFiles(table, self.avro_codec, self.codec, self.avro_options)
        if self.output_type in ("json", "jsonl"):
            lines = JsonArray if self.output_type == "json" else JsonLines
            return TextFiles(lines(self.fields, self.envelope), self.codec)
        return TextFiles(Csv(self.fields, raw_values=self.raw_values), self.codec)

    @property
    def suffix(self) -> str:
        """What follows a name that is made with a prefix."""
        return self._suffix(self.codec)

    @property
    def default_suffix(self) -> str:
        """What follows the default template."""
        return self._suffix(CODECS[self.compression or "none"])

    def _suffix(self, codec: Codec) -> str:
        if self.output_type == "backup":
            return backup.SUFFIX
        return f".avro{codec.suffix}" if self.output_type == "avro" else codec.suffix

    @property
    def raw_values(self) -> bool:
        return self.value_encoding == "none"
