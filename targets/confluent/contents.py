"""The keys of Confluent's S3 sink for what files hold."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator
from zlib_ng import zlib_ng

from tailrace.config.keys import REQUIRED, AnyCase, key
from tailrace.formats.compression import CODECS, GZIP_CONTAINER, Codec
from tailrace.formats.files.avro import AvroFiles
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.parquet import ParquetFiles
from tailrace.formats.files.table import Table
from tailrace.formats.files.values import ByteValues, JsonValues
from tailrace.formats.typed.logical import INSTANT_UNIT_KEY
from tailrace.targets.objects.avro import AVRO_KEYS, ENHANCED_DOC, ENHANCED_KEY, AvroFileSettings
from tailrace.targets.objects.base import ArchiveSettings

FormatName = Literal["json", "avro", "parquet", "bytearray"]
ParquetCodec = Literal["none", "snappy", "gzip", "zstd", "brotli", "lz4_raw"]

EXTENSION_KEY, SEPARATOR_KEY = "format.bytearray.extension", "format.bytearray.separator"
_GZIP_KEYS = ("s3.compression.type", "s3.compression.level")
_KEYS_OF_FORMAT: dict[FormatName, tuple[str, ...]] = {
    "json": (*_GZIP_KEYS, "json.decimal.format"),
    "avro": AVRO_KEYS,
    "parquet": ("parquet.codec", INSTANT_UNIT_KEY),
    "bytearray": (*_GZIP_KEYS, EXTENSION_KEY, SEPARATOR_KEY),
}
_PARQUET_EXTENSIONS: dict[ParquetCodec, str] = {
    "none": "",
    "snappy": ".snappy",
    "gzip": ".gz",
    "zstd": ".zstd",
    "brotli": ".br",
    "lz4_raw": ".lz4raw",
}


def parse_format(given: Any) -> str:
    typed = str(given).lower()
    for name in _KEYS_OF_FORMAT:
        if typed in (name, f"{name}format", f"io.confluent.connect.s3.format.{name}.{name}format"):
            return name
    raise ValueError(
        "should be JsonFormat, AvroFormat, ParquetFormat or ByteArrayFormat, alone or with its "
        "package, as in io.confluent.connect.s3.format.json.JsonFormat"
    )


def _check_extension(text: str) -> str:
    if not text.isprintable() or "/" in text:
        raise ValueError("must not hold a slash or a control character")
    return text


class ConfluentContents(ArchiveSettings, AvroFileSettings):
    format_name: Annotated[FormatName, BeforeValidator(parse_format)] = key(
        "format.class",
        REQUIRED,
        "Confluent's JsonFormat, AvroFormat, ParquetFormat or ByteArrayFormat.",
        shapes=True,
    )
    compression: Annotated[Literal["none", "gzip"], AnyCase] = key(
        "s3.compression.type", "none", "For JSON and byte arrays: none or gzip.", shapes=True
    )
    compression_level: int = key(
        "s3.compression.level",
        -1,
        "For gzip: 0 to 9, or -1 for a fast level that compresses about as well as 6.",
        shapes=True,
        ge=-1,
        le=9,
    )
    decimal_format: Annotated[Literal["base64", "numeric"], AnyCase] = key(
        "json.decimal.format", "base64", "How JSON holds decimals: base64 or numeric.", shapes=True
    )
    extension: Annotated[str, AfterValidator(_check_extension)] = key(
        EXTENSION_KEY, ".bin", "Ends the names of files of byte arrays.", shapes=True, max_length=64
    )
    separator: str = key(
        SEPARATOR_KEY, "\n", "Follows each byte array. Blanks in it count.", shapes=True
    )
    parquet_codec: Annotated[ParquetCodec, AnyCase] = key(
        "parquet.codec", "snappy", "none, snappy, gzip, zstd, brotli or lz4_raw.", shapes=True
    )
    avro_enhanced: bool = key(ENHANCED_KEY, True, ENHANCED_DOC, shapes=True)

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        given = {name.strip(): value for name, value in config.items()}
        # Parsing strips values, and takes a blank one for unset.
        exact = {"separator": given.get(SEPARATOR_KEY, settings.separator)}
        if not given.get(EXTENSION_KEY, settings.extension).strip():
            exact["extension"] = ""
        own = {name for used in settings.format_names() for name in _KEYS_OF_FORMAT[used]}
        for name in given.keys() & {name for names in _KEYS_OF_FORMAT.values() for name in names}:
            if name not in own:
                notes[name] = f"it does not apply to {settings.format_name} files"
            elif name == "s3.compression.level" and settings.compression == "none":
                notes[name] = "s3.compression.type is none"
        return settings.model_copy(update=exact), notes

    def format_names(self) -> list[FormatName]:
        """Of all the files that are written."""
        return [self.format_name]

    def file_format(self) -> FileFormat:
        match self.format_name:
            case "json":
                return JsonValues(self._codec(), self.decimal_format == "numeric")
            case "bytearray":
                return ByteValues(self._codec(), self.separator.encode(errors="replace"))
            case "avro":
                table = Table(("value",), envelope=True)
                return AvroFiles(table, self.avro_codec, options=self.avro_options, bare=True)
            case "parquet":
                table = Table(("value",), envelope=False, opens_optional=True)
                codec = self.parquet_codec.removesuffix("_raw")
                return ParquetFiles(table, codec, instant_unit=self.instant_unit)

    @property
    def suffix(self) -> str:
        """What ends each file's name."""
        match self.format_name:
            case "json":
                return f".json{self._codec().suffix}"
            case "bytearray":
                return f"{self.extension}{self._codec().suffix}"
            case "avro":
                return ".avro"
            case "parquet":
                return f"{_PARQUET_EXTENSIONS[self.parquet_codec]}.parquet"

    def _codec(self) -> Codec:
        codec, level = CODECS[self.compression], self.compression_level
        if self.compression == "none" or level < 0:
            return codec
        window = GZIP_CONTAINER + zlib_ng.MAX_WBITS
        return codec._replace(open=lambda *_: zlib_ng.compressobj(level, wbits=window))
