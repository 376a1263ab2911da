"""The keys of Aiven's sinks for what files hold."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from tailrace.config.connector import Column
from tailrace.config.keys import AnyCase, CommaSeparated, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.compression import CODECS, Codec, CodecName
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.text import TextFiles
from tailrace.formats.lines import Csv, Field, JsonLines
from tailrace.targets.objects.base import ArchiveSettings


def _refuse_later_formats(name: Any) -> Any:
    if name in ("json", "avro", "parquet"):
        raise ValueError(f"{name} files are not supported yet: use csv or jsonl")
    return name


OutputType = Annotated[Literal["csv", "jsonl"], BeforeValidator(_refuse_later_formats), AnyCase]


class ContentSettings(ArchiveSettings):
    output_type: OutputType = key("format.output.type", "csv", "csv or jsonl.", shapes=True)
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
        "format.output.envelope", True, "If false, a jsonl line is its one field.", shapes=True
    )
    compression: Annotated[CodecName, AnyCase] | None = key(
        "file.compression.type",
        None,
        "none, gzip, snappy or zstd. Default: gzip on S3, with no suffix on the default name.",
        shapes=True,
        formerly="output_compression",
    )

    default_compression: ClassVar[CodecName] = "none"
    inert: ClassVar[Mapping[str, str]] = {
        "avro.codec": "no Avro is written",
        "connect.parquet.*": "no Parquet is written",
    }

    @model_validator(mode="after")
    def _check_envelope(self) -> Self:
        if self.output_type == "jsonl" and not self.envelope and len(self.fields) > 1:
            problem = "false needs exactly one field in format.output.fields"
            raise InvalidConfig({"format.output.envelope": problem})
        return self

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.listed_fields or ("value",)

    @property
    def codec(self) -> Codec:
        return CODECS[self.compression or self.default_compression]

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        problems = {
            f"{column}.converter": "csv holds bytes or strings, not numbers or JSON with no "
            "schema: use ByteArrayConverter, or set format.output.type to jsonl"
            for column, kind in produced.items()
            if kind == "json" and self.form(column) == "bytes"
        }
        if problems:
            raise InvalidConfig(problems)

    def file_format(self) -> FileFormat:
        if self.output_type == "jsonl":
            return TextFiles(JsonLines(self.fields, self.envelope), self.codec)
        return TextFiles(Csv(self.fields, raw_values=self.raw_values), self.codec)

    @property
    def suffix(self) -> str:
        """What follows a name that is made with a prefix."""
        return self.codec.suffix

    @property
    def default_suffix(self) -> str:
        """What follows the default template."""
        return CODECS[self.compression or "none"].suffix

    @property
    def raw_values(self) -> bool:
        return self.value_encoding == "none"
